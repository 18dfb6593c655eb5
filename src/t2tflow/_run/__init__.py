"""Planning and executing a run: its lock, status, stages, lineage and stopping.

Nothing in this package imports Prefect.
"""
