"""The predict task, which predicts files of any size on a run's back end."""

import os
from collections.abc import Mapping, Sequence
from typing import cast

from pydantic import JsonValue

from t2tflow._config.outputs import PairSide
from t2tflow._records.resolver import resolve_model
from t2tflow._run.planning.cluster import ClusterShape
from t2tflow._storage import Location, parse_location
from t2tflow.results import Export, Predictions
from t2tflow.tasks._open_run import Run
from t2tflow.tasks._stage_task import stage_task

PathLike = str | os.PathLike[str]


@stage_task
def predict(
    run: Run,
    export: Export | PathLike | None = None,
    inputs: PathLike | Sequence[PathLike] | None = None,
    *,
    input_column: str | None = None,
    beam_size: int | None = None,
    features: Mapping[str, JsonValue] | None = None,
    side: str = "query",
    workers: int | None = None,
    drop_degenerate: bool = False,
    budget_share: float | None = None,
    trust_code: bool = False,
) -> Predictions:
    """Predict each line or row of some files, and write the predictions in the same order.

    The workers share the inputs in chunks. Finished chunks outlast a killed job, and the same call
    again reuses the whole result.

    Args:
        run: The run that `open_run` opened. It gives the back end and the output directory.
        export: The result of `export`, or the path of any model. The default is the run's own.
        inputs: Files, or patterns for them. The default is the inputs of the run's `train_data`.
        input_column: The column of a table. By default it is the one that the model was trained on.
        beam_size: The beam size to use instead of the export's.
        features: Values for extra input features of your own problem, which each input gets.
        side: For an embedding model, `"query"` or `"document"`.
        workers: How many processes or pods share the work. The default is one for each trainer.
        drop_degenerate: Whether to leave out each input whose prediction is empty, far too short,
            endless or an untranslated copy. Use this for training data.
        budget_share: If the run has a time budget, predicting ends after this share of it, and the
            remaining inputs are left out. A call with more time goes on from there.
        trust_code: Whether Python code inside another run's export may run.

    Returns:
        The file of predictions, and a file of the inputs that is aligned with it.

    Raises:
        InputError: The model or the files cannot be used.
        RunFailedError: The stage's job failed, or every prediction was dropped.
        RunCancelledError: The run was stopped.

    Example:
        with open_run(Params(output_dir="out")) as run:
            print(predict(run, export(run), "news.en", workers=4).path)
    """
    # Imported here, since a flow on a T2T problem does without the readers of files.
    from t2tflow._run.predicting import PredictOptions, predict_inputs

    with run._opened.task("predict") as opened:
        options = PredictOptions(
            input_column=input_column,
            beam_size=beam_size,
            features=dict(features or {}),
            side=cast(PairSide, side),
            workers=ClusterShape.from_params(run.params).trainers if workers is None else workers,
            drop_degenerate=drop_degenerate,
            budget_share=budget_share,
            trust_code=trust_code,
        )
        model = resolve_model(locate_model(run, export))
        locations = None if inputs is None else locate_files(inputs)
        with opened.stage("predict") as stage:
            return predict_inputs(opened, model, locations, options, stage)


def locate_model(run: Run, export: Export | PathLike | None) -> Location:
    """Return the path of the model in a task's argument. None stands for the run's directory."""
    model = export.path if isinstance(export, Export) else export
    return run._opened.directory.path if model is None else parse_location(os.fspath(model))


def locate_files(given: PathLike | Sequence[PathLike]) -> list[Location]:
    """Return the one path, or the several, in a task's argument."""
    files = [given] if isinstance(given, str | os.PathLike) else given
    return [parse_location(os.fspath(file)) for file in files]
