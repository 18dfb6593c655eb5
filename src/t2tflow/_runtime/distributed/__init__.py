"""Distributed training on TensorFlow's gRPC runtime: servers, sessions and strategies."""
