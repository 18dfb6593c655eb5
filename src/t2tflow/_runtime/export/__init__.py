"""The export stage, and the serving graph that predicts from a checkpoint as an export would."""
