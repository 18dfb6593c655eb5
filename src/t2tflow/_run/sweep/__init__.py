"""Hyperparameter sweeps: which trials there are, how far each trains, and what they show."""
