"""The parts of a trainer: its inputs, gradients, training loop and checkpoints."""
