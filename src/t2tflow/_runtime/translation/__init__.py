"""Studies the data of the task `translate`, and adds markers to it. Nothing here needs T2T."""
