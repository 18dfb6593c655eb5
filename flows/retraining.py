"""The retraining flow, which is safe to run unattended on a schedule."""

from t2tflow._prefect.flow import t2t_flow
from t2tflow.params import RetrainParams
from t2tflow.results import RunResult
from t2tflow.tasks import open_history, train_and_export

__all__ = ["retrain"]


@t2t_flow(RetrainParams)
def retrain(params: RetrainParams) -> RunResult:
    """Run the pipeline in a new directory under output_dir, unless nothing has changed.

    If the data, the settings and the code are those of an earlier run, that run is reused. With
    `index_dir`, the search index is then brought up to date with the served model and `collection`.

    Takes the fields of `RetrainParams` as keyword arguments, and returns the `RunResult` of the new
    or reused run. Raises `InputError` for bad parameters or data, `RunFailedError` if a stage
    fails, and `RunCancelledError` if the run is stopped.

    ```python
    result = retrain(
        train_data="reviews.csv", data_dir="data", output_dir="runs", serving_dir="serving"
    )
    print(result.promoted)
    ```
    """
    with open_history(params) as history:
        dataset = history.datagen()
        with history.open_run() as run:
            history.refresh_index(run, train_and_export(run, dataset))
    return run.result
