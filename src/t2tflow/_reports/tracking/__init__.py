"""Synchronization of an MLflow server with the records on disk.

Nothing is queued. Each sync round compares the records with what the server holds and sends the
difference, so a later round fills in whatever an earlier one missed. Only the subprocess that runs
`__main__` imports MLflow.
"""
