"""The benchmarks of t2tflow. List them with `python -m benchmarks` in the repository's root."""
