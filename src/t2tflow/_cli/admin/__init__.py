"""Administration for Kubernetes: building the image, setting up a cluster, and checking both."""
