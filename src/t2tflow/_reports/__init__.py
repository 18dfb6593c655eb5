"""What runs show of themselves: HTML reports, the table of runs, and their copies in MLflow."""
