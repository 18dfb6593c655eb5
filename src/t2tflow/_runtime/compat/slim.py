"""Imports tf-slim without scikit-learn.

tf-slim would spend seconds importing scikit-learn, for a loss that T2T does not use.
"""

from t2tflow._inference.engines.saved_graphs import hide_packages


def install() -> None:
    """Import tf-slim while scikit-learn is hidden."""
    with hide_packages("sklearn"):
        import tf_slim  # noqa: F401
