"""Keeps an MLflow server in step with the records on disk.

Nothing is queued. Each round compares the records with what the server holds, and sends the
difference, so any later round fills what an earlier one missed. Only the process that `__main__`
starts imports MLflow.
"""
