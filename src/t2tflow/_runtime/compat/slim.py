"""Imports tf-slim without scikit-learn, on which it spends seconds for a loss that T2T lacks."""

from t2tflow._inference.engines.saved_graphs import hiding


def install() -> None:
    with hiding("sklearn"):
        import tf_slim  # noqa: F401
