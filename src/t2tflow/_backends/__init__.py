"""Back ends, which run jobs on this machine or on Kubernetes.

`base` defines the interface, and `supervisor` has the loop that runs a job on any back end.
"""
