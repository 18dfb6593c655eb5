"""The Prefect integration. All use of Prefect's private API is in `internals`."""
