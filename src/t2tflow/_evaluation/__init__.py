"""Scoring: the metrics, the scorer, the paired test and the rules of the gate."""
