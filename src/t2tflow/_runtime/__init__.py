"""The runtime: the only code that imports TensorFlow. It always runs in a process of its own."""
