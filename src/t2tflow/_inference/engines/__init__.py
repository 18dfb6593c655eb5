"""The engines that run a model: encoded inputs in, token ids out."""
