"""Prefect flows that take a Tensor2Tensor model from raw data to a servable export.

These modules are public. Everything else is private.

    flows      the pipeline, its single stages, retraining and sweeps
    tasks      the stages as Prefect tasks, for your own flows
    params     the parameters of the flows
    results    what flows and tasks return
    serving    predictions from an export
    role       which member of a training cluster a process is
    errors     the exceptions
"""
