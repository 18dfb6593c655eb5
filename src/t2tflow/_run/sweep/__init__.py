"""Hyperparameter sweeps: the state of the trials, successive halving, and parallel rounds."""
