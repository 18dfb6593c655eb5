"""The evaluate stage, the evaluator that runs alongside training, and the gate's jobs."""
