"""These tests load TensorFlow and the compatibility layer into the test process."""

from t2tflow._runtime import compat

compat.install()
