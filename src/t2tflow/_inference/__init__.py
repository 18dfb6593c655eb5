"""Predictions from an exported model.

Nothing in this package imports Prefect or T2T, and only the TensorFlow engine imports TensorFlow.
"""
