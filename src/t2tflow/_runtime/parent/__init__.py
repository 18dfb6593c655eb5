"""Fine-tuning: reading a parent model, inheriting its vocabulary and weights, and scoring it."""
