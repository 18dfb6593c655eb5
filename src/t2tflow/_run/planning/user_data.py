"""Resolves the options for user data into a task, its columns and any pretrained encoder.

The options that are given go over those that the run has stored. What neither of them says is
detected from the files.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from t2tflow._config.filters import IN_EVALUATION, PAIR_FILTERS, parse_filters
from t2tflow._config.no_code_tasks import PRETRAINED_TASKS, task_for
from t2tflow._config.no_code_tasks.base import NoCodeTask
from t2tflow._config.params.base import as_list, option_for
from t2tflow._config.params.user_data import UserDataParams
from t2tflow._config.pretrained import encoder_folder, is_pinned, keep_stored_revision
from t2tflow._config.recipe import DATA_FILE_PARAMETERS, UserData
from t2tflow._diagnostics.redaction import errors_may_quote_data
from t2tflow._records.groups import latest_group_settings
from t2tflow._records.run_dir import RunDir
from t2tflow._storage import BucketPath, Location, is_accessible, parse_location, relative_name
from t2tflow._storage.listing import expand_glob, is_junk_name
from t2tflow.errors import InputError
from t2tflow.params import Params

_PRETRAINED_IS_FOR = f"--pretrained is for the tasks {', '.join(PRETRAINED_TASKS)}"

# These options describe particular training files, so they are not inherited for other files. The
# remaining options apply to any files.
_FILE_SPECIFIC_OPTIONS = (
    "train_targets",
    "train_weights",
    "header_line",
    "sheet",
    "separator",
    "quotes",
    "encoding",
)


def resolve_user_data(
    params: Params,
    stored: dict[str, Any] | None,
    *,
    inferred: Sequence[str] = (),
    defaults: Mapping[str, Any] | None = None,
    offline: bool,
    job_downloads_data: bool = False,
) -> UserData | None:
    """Return the run's user data with its task and columns resolved, or None if it has none.

    Args:
        params: The parameters that the user gave.
        stored: The user data of the run's stored recipe, as a dictionary.
        inferred: The stored values that no option gave. They are detected again for new files.
        defaults: Values from the parent, for options that are neither given nor stored.
        offline: If True, no bucket is contacted.
        job_downloads_data: Whether a job downloads files in a bucket itself, in which case they
            are read here only if the task is unknown.

    Raises:
        InputError: A file is missing, its layout is ambiguous, or an option does not suit the task.
    """
    given = given_user_data_options(params)
    previous = UserData.model_validate(stored) if stored and not params.problem else None
    values = _inherited_options(previous, given, inferred) | given
    if not values:
        return None
    if "train_data" not in values:
        raise InputError(
            f"{option_for(min(given))} applies to your own data.", "Give --train-data too."
        )
    # Imported here, since a command with --problem does not need the readers.
    from t2tflow._data.readers import detection, places

    paths = [path for name in DATA_FILE_PARAMETERS for path in given.get(name, ())]
    places.expand_paths([path for path in paths if is_accessible(path, offline=offline)])
    data = UserData.model_validate({**(defaults or {}), **values})
    _check_corpus_weights(data)
    is_task_unknown = not data.task
    data = _resolve_pretrained(data, previous, offline=offline)

    in_bucket = any(isinstance(path, BucketPath) for path in data.train_data + data.train_targets)
    if in_bucket and offline:
        data = _assume_task_without_reading(data)
    elif is_task_unknown or (data != previous and not (in_bucket and job_downloads_data)):
        with errors_may_quote_data():
            # The task that --pretrained implies has to suit the files too.
            to_infer = data.model_copy(update={"task": None}) if is_task_unknown else data
            data = detection.infer_task_and_columns(to_infer)
        if data.pretrained and data.task not in PRETRAINED_TASKS:
            raise InputError(
                f"{_PRETRAINED_IS_FOR}, but the data suits {data.task}.",
                "Leave it out, or name a column of labels with --target-column. If the targets "
                "are labels, add --task classify, and if they are documents to find, --task embed.",
            )
    if given.get("eval_data") and data != previous:
        with errors_may_quote_data():
            detection.check_evaluation_columns(data)

    if data.no_code_task and (unused_option := data.no_code_task.unused_option) in given:
        raise InputError(
            f"{option_for(unused_option)} does not apply to the task {data.task}.", "Leave it out."
        )
    _check_filters(data)
    _check_translation_options(data, given)
    return data


def given_user_data_options(params: Params) -> dict[str, Any]:
    """Return the given options for user data, with each file option as a list of paths."""
    given = {
        name: value
        for name in UserDataParams.model_fields
        if (value := getattr(params, name)) is not None
    }
    paths = {
        name: list(map(parse_location, as_list(given[name])))
        for name in DATA_FILE_PARAMETERS
        if name in given
    }
    return given | paths


def _inherited_options(
    previous: UserData | None, given: dict[str, Any], inferred: Sequence[str]
) -> dict[str, Any]:
    """Return the `previous` options, without those that describe files which `given` replaces."""
    if not previous:
        return {}
    values = dict(previous)
    if given.get("train_data", previous.train_data) != previous.train_data:
        dropped = (*_FILE_SPECIFIC_OPTIONS, *inferred)
        values = {name: value for name, value in values.items() if name not in dropped}
    if given.get("eval_data", previous.eval_data) != previous.eval_data:
        del values["eval_targets"]
    return values


def _check_filters(data: UserData) -> None:
    """Raise InputError if a `--drop` filter does not apply to the task or the files."""
    names = parse_filters(data.drop)
    task = data.no_code_task
    has_text_pairs = not task or (task.takes == "text" and not task.has_labels)
    pair_filters = [name for name in names if name in PAIR_FILTERS]
    if pair_filters and not has_text_pairs:
        raise InputError(
            f"--drop {pair_filters[0]} is for pairs of texts, and the task is {data.task}.",
            "Leave it out.",
        )
    if IN_EVALUATION in names and not data.eval_data:
        raise InputError(
            f"--drop {IN_EVALUATION} needs --eval-data. A share that is held out never overlaps.",
            "Leave it out.",
        )


def _check_translation_options(data: UserData, given: dict[str, Any]) -> None:
    """Raise InputError if an option for reversed or synthetic pairs does not apply."""
    if "synthetic_share" in given and not data.synthetic_data:
        raise InputError("--synthetic-share applies to --synthetic-data.", "Give that too.")
    for name in ("synthetic_data", "reverse"):
        if getattr(data, name) and data.no_code_task is not task_for("text", "text"):
            raise InputError(
                f"{option_for(name)} is for translating, and the task is {data.task}.",
                "Leave it out.",
            )


def _check_corpus_weights(data: UserData) -> None:
    """Raise InputError if `--train-weights` does not give each of several corpora one weight."""
    num_weights, num_corpora = len(data.train_weights), len(data.train_data)
    if not num_weights:
        return
    if num_weights != num_corpora or len(data.train_targets) not in (0, num_corpora):
        counts = f"{num_weights} of --train-weights for {num_corpora} of --train-data"
        if data.train_targets:
            counts += f" and {len(data.train_targets)} of --train-targets"
        raise InputError(
            f"There are {counts}.",
            "Give one of each for every corpus. Quote a pattern to keep its files together.",
        )
    if num_weights == 1:
        raise InputError("--train-weights has only one corpus to weigh.", "Leave it out.")
    if len(set(data.train_data)) < num_corpora and not data.train_targets:
        raise InputError(
            "--train-data names a corpus twice.", "Name it once, with a higher weight."
        )


def _assume_task_without_reading(data: UserData) -> UserData:
    """Return `data` with a task, for a dry run that does not read files in a bucket.

    Separate target files imply the text-to-text task. Otherwise the task has to be given, or this
    raises InputError.
    """
    if data.task is None and not data.train_targets:
        raise InputError("A dry run does not look into a bucket for the task.", "Give --task.")
    return data.model_copy(update={"task": data.task or task_for("text", "text").name})


def _resolve_pretrained(data: UserData, previous: UserData | None, *, offline: bool) -> UserData:
    """Return `data` with the task that `--pretrained` implies, and its encoder pinned to a commit.

    Without that option, `data` is returned as it is.
    """
    if not data.pretrained:
        return data
    if data.task not in (None, *PRETRAINED_TASKS):
        raise InputError(
            f"{_PRETRAINED_IS_FOR}, and this run's is {data.task}.",
            "Choose another --output-dir, or leave it out.",
        )
    stored = previous.pretrained if previous else None
    source = _pin_encoder(data.pretrained, stored, offline=offline)
    task = data.task or task_for("text", "label").name
    return data.model_copy(update={"task": task, "pretrained": source})


def pin_encoder_for_group(given: str, group: RunDir, *, restart: bool, offline: bool) -> str:
    """Return the `--pretrained` value for all runs of a sweep or a retraining history.

    A group stays on one commit of the encoder, whatever is published between its runs, unless
    `restart` is set.
    """
    if encoder_folder(given) or offline:
        return given
    settings = None if restart else latest_group_settings(group)
    data = settings.recipe.own_data if settings else None
    return _pin_encoder(given, data.pretrained if data else None, offline=False)


def _pin_encoder(given: str, stored: str | None, *, offline: bool) -> str:
    """Return the encoder `given` as NAME@COMMIT on the hub, or as a folder that has been checked.

    The `stored` encoder is not checked again, so a run can continue without the hub or the folder.
    """
    source = keep_stored_revision(given, stored)
    folder = encoder_folder(source)
    if source == stored or (offline and (not folder or isinstance(folder, BucketPath))):
        return source
    # Imported here, since only runs with a pretrained encoder need these libraries.
    if folder:
        from t2tflow._data.pretrained.folder import check_folder

        check_folder(folder, source)
    elif not is_pinned(source):
        from t2tflow._data.pretrained.hub import pin_revision

        return pin_revision(source)
    return source


def _model_names(task: NoCodeTask) -> dict[str, str]:
    return {"model": task.defaults.model, "hparams_set": task.defaults.hparams_set}


def names_model_of(task: NoCodeTask, values: dict[str, Any]) -> bool:
    """Return True if a recipe's `values` name the default model or hparams set of `task`."""
    return any(values.get(name) == implied for name, implied in _model_names(task).items())


def apply_pretrained_model(task: NoCodeTask, values: dict[str, Any]) -> dict[str, Any]:
    """Return a recipe's `values` with the model and hparams set of a task that fine-tunes.

    These replace what an earlier invocation chose automatically, which a trained run then refuses
    as a change of settings. This raises InputError if there is no encoder, or if another built-in
    model or hparams set was given.
    """
    implied = _model_names(task)
    if not values["own_data"].pretrained and not values.get("parent"):
        raise InputError(
            f"The model {task.defaults.model} and its hparams set are for a pretrained encoder.",
            "Give --pretrained.",
        )
    given = {
        name: values[name] for name in implied if values.get(name) and name in values["sources"]
    }
    for name, value in given.items():
        if value != implied[name] and not values.get("usr_dir"):
            raise InputError(
                f"--pretrained brings its own {name.replace('_', ' ')}, so {value} does not apply.",
                "Leave it out. --hparams changes how the encoder is trained.",
            )
    return values | implied | given


def check_stored_files_exist(data: UserData | None, params: Params) -> None:
    """Raise InputError if a data file that comes from the stored settings is gone.

    A run stores absolute paths, so it loses its files when the project is moved.
    """
    if not data:
        return
    for name, paths in data.paths_by_parameter().items():
        if getattr(params, name):
            continue
        for path in paths:
            if not expand_glob(path):
                raise InputError(
                    f"{path}, which this run has stored as {option_for(name)}, is gone.",
                    "If the files have moved, give their options and --data-dir again.",
                )


def check_outputs_outside_data(data: UserData, outputs: dict[str, Location]) -> None:
    """Raise InputError if a directory that t2tflow writes to is inside a folder of user data.

    `outputs` maps option names to those directories. A hidden one is allowed, since it is not read.
    """
    folders = [path for paths in data.paths_by_parameter().values() for path in paths]
    for (option, directory), folder in itertools.product(outputs.items(), folders):
        name = relative_name(directory, folder)
        if name is not None and not any(map(is_junk_name, name.split("/"))):
            raise InputError(
                f"{option} {directory} is inside {folder}, so it would be read as data.",
                "Give a directory outside that folder.",
            )


def describe_task(data: UserData) -> str:
    """Return a sentence for the user that names the task and its input and target columns."""
    columns = " to ".join(repr(name) for name in data.model_columns if name)
    if columns:
        return f"The task is {data.task}, from the column {columns}."
    if data.reverse:
        return f"The task is {data.task}, from the targets to the inputs."
    return f"The task is {data.task}."
