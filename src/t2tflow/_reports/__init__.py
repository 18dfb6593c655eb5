"""Reporting on runs: HTML reports, the table of runs, and tracking in MLflow."""
