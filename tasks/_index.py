"""The index task, which makes a collection of texts searchable with an embedding model."""

import os
from collections.abc import Mapping, Sequence

from pydantic import JsonValue

from t2tflow._records.index_dir import IndexDir
from t2tflow._run.planning.cluster import ClusterShape
from t2tflow._storage import parse_location
from t2tflow.results import Export, IndexResult
from t2tflow.tasks._open_run import Run
from t2tflow.tasks._predict import PathLike, locate_files, locate_model
from t2tflow.tasks._stage_task import stage_task


@stage_task
def index(
    run: Run,
    export: Export | PathLike | None,
    collection: PathLike | Sequence[PathLike],
    index_dir: PathLike,
    *,
    input_column: str | None = None,
    features: Mapping[str, JsonValue] | None = None,
    workers: int | None = None,
    may_shrink: bool = True,
    trust_code: bool = False,
) -> IndexResult:
    """Embed a collection as the task `predict` would, and add an index of it to a directory.

    The new version holds a copy of the model, so a server switches both at once. Texts that the
    directory has vectors for, from the same model, are not embedded again. If neither the model nor
    the collection has changed, nothing is written.

    Args:
        run: The run that `open_run` opened. It gives the back end.
        export: The result of `export`, the path of any model, or None for the run's own.
        collection: Files with a text in each line or row, or patterns for them.
        index_dir: The directory of the index, which `t2tflow serve` and `t2tflow search` take.
        input_column: The column of a table. By default it is that of the model's documents.
        features: Values for extra input features of your own problem, which each text gets.
        workers: How many processes or pods share the work. The default is one for each trainer.
        may_shrink: Whether the collection may have under half of the rows that the index has.
        trust_code: Whether Python code inside another run's export may run.

    Returns:
        The newest version of the index, and how many texts had to be embedded for it.

    Raises:
        InputError: The model, the files or the directory cannot be used.
        RunFailedError: The stage's job failed.
        RunCancelledError: The run was stopped.

    Example:
        with open_run(Params(output_dir="out")) as run:
            print(index(run, "out", "articles.csv", "index").rows)
    """
    # Imported here, since most flows do without the readers of files and the index's library.
    from t2tflow._run.indexing import update_index
    from t2tflow._run.predicting import PredictOptions

    with run._opened.task("index") as opened:
        options = PredictOptions(
            input_column=input_column,
            features=dict(features or {}),
            workers=ClusterShape.from_params(run.params).trainers if workers is None else workers,
            trust_code=trust_code,
        )
        model = locate_model(run, export)
        directory = IndexDir(parse_location(os.fspath(index_dir)))
        with opened.stage("index") as stage:
            result = update_index(
                opened,
                model,
                locate_files(collection),
                directory,
                options,
                stage,
                may_shrink=may_shrink,
            )
        run.result.index = result
        return result
