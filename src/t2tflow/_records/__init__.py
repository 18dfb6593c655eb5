"""The output, data and serving directories, with their records and locks.

A stage is complete only when its record, which is written last, says so.
"""
