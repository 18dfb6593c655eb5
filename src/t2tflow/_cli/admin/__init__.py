"""What surrounds runs on Kubernetes: the image, the cluster's set-up, and the checks on both."""
