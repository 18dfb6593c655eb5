"""The user's files: readers, writers, the identity of an example, and pretrained encoders."""
