"""A sweep's trials: their state, successive halving, and running them side by side."""
