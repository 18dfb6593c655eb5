"""From the options for a user's own files, and those on record, to a task and its columns.

What `--pretrained` settles in a plan: the revision and the model.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from t2tflow._config.filters import IN_EVALUATION, OF_PAIRS, parse_filters
from t2tflow._config.no_code_tasks import task_for
from t2tflow._config.no_code_tasks.classify_pretrained import PRETRAINED
from t2tflow._config.params.base import as_list, option_for
from t2tflow._config.params.user_data import OwnFiles
from t2tflow._config.pretrained import as_on_record, folder_of, is_pinned
from t2tflow._config.recipe import FILES, OwnData
from t2tflow._diagnostics.redaction import reading_examples
from t2tflow._records.groups import TRIALS, Series
from t2tflow._records.run_dir import RunDir, Settings
from t2tflow._storage import BucketPath, Location, locate, name_under
from t2tflow._storage.listing import expand, is_litter
from t2tflow.errors import InputError
from t2tflow.params import Params

_NAMES = {"model": PRETRAINED.defaults.model, "hparams_set": PRETRAINED.problem}


def with_encoder(own: OwnData, before: OwnData | None, *, offline: bool) -> OwnData:
    if not own.pretrained:
        return own
    if own.task not in (None, PRETRAINED.name):
        raise InputError(
            f"--pretrained is for the task {PRETRAINED.name}, and this run's is {own.task}.",
            "Choose another --output-dir, or leave it out.",
        )
    source = _settled(own.pretrained, before.pretrained if before else None, offline=offline)
    return own.model_copy(update={"task": PRETRAINED.name, "pretrained": source})


def for_all_runs(given: str, group: RunDir, *, anew: bool, offline: bool) -> str:
    """A sweep or a series stays on one commit, whatever is published between its runs."""
    if folder_of(given) or offline:
        return given
    series = None if anew else group.read(Series)
    homes = [group.path / m.name for m in reversed(series.members)] if series else [group.path]
    runs = (RunDir(run) for home in homes for run in (home, *home.glob(f"{TRIALS}/*")))
    found = (settings.recipe.own_data for run in runs if (settings := run.read(Settings)))
    own = None if anew else next(found, None)
    return _settled(given, own.pretrained if own else None, offline=False)


def _settled(given: str, recorded: str | None, *, offline: bool) -> str:
    """What is on record is not looked at again, so a run goes on without the hub or the folder."""
    source = as_on_record(given, recorded)
    folder = folder_of(source)
    if source == recorded or (offline and (not folder or isinstance(folder, BucketPath))):
        return source
    # Imported here, since no other run has a use for these libraries.
    if folder:
        from t2tflow._data.pretrained.folder import check_folder

        check_folder(folder, source)
    elif not is_pinned(source):
        from t2tflow._data.pretrained.hub import pinned

        return pinned(source)
    return source


def is_named_in(values: dict[str, Any]) -> bool:
    return any(values.get(name) == usual for name, usual in _NAMES.items())


def with_encoders_model(values: dict[str, Any]) -> dict[str, Any]:
    """A recipe's values. What an earlier invocation chose gives way, and is refused as a change."""
    if not values["own_data"].pretrained and not values.get("parent"):
        raise InputError(
            f"{' and '.join(_NAMES.values())} are for a pretrained encoder.", "Give --pretrained."
        )
    given = {k: values[k] for k in _NAMES if values.get(k) and k in values["sources"]}
    for name, value in given.items():
        if value != _NAMES[name] and not values.get("usr_dir"):
            raise InputError(
                f"--pretrained brings its own {name.replace('_', ' ')}, so {value} does not apply.",
                "Leave it out. --hparams changes how the encoder is trained.",
            )
    return values | _NAMES | given


# These describe particular files. The rest say what to make of any.
_END_WITH_THE_FILES = (
    "train_targets",
    "train_weights",
    "header_line",
    "sheet",
    "separator",
    "quotes",
    "encoding",
)


def given_for_files(params: Params) -> dict[str, Any]:
    given = {k: v for k in OwnFiles.model_fields if (v := getattr(params, k)) is not None}
    return given | {
        name: list(map(locate, as_list(given[name]))) for name in FILES if name in given
    }


def own_data_of(
    params: Params,
    recorded: dict[str, Any] | None,
    *,
    inferred: Sequence[str] = (),
    defaults: Mapping[str, Any] | None = None,
    offline: bool,
    job_fetches: bool = False,
) -> OwnData | None:
    """With `offline`, no bucket is asked. `inferred` names what no option gave.

    With `job_fetches`, files in a bucket are looked into only where the task is unknown.
    """
    given = given_for_files(params)
    before = OwnData.model_validate(recorded) if recorded and not params.problem else None
    values = dict(before or {})
    if before and given.get("train_data", before.train_data) != before.train_data:
        values = {k: v for k, v in values.items() if k not in (*_END_WITH_THE_FILES, *inferred)}
    if before and given.get("eval_data", before.eval_data) != before.eval_data:
        del values["eval_targets"]
    if not (values := values | given):
        return None
    if "train_data" not in values:
        raise InputError(
            f"{option_for(min(given))} applies to your own data.", "Give --train-data too."
        )
    # Imported here, since a command with --problem has no use for the readers.
    from t2tflow._data.readers import detection, places

    named = [place for name in FILES for place in given.get(name, ())]
    places.existing([place for place in named if not (offline and isinstance(place, BucketPath))])
    own = OwnData.model_validate({**(defaults or {}), **values})
    _check_weights(own)
    is_open, own = not own.task, with_encoder(own, before, offline=offline)
    in_bucket = any(isinstance(place, BucketPath) for place in own.train_data + own.train_targets)
    if in_bucket and offline:
        own = _unseen(own)
    elif is_open or not (own == before or (in_bucket and job_fetches)):
        with reading_examples():
            own = detection.settle(own)
    if given.get("eval_data") and own != before:
        with reading_examples():
            detection.glance_at_evaluation_data(own)
    if own.kind and (unfit := own.kind.unused_option) in given:
        raise InputError(
            f"{option_for(unfit)} does not apply to the task {own.task}.", "Leave it out."
        )
    _check_filters(own)
    return own


def _check_filters(own: OwnData) -> None:
    names = parse_filters(own.drop)
    is_pairs = not own.kind or (own.kind.takes, own.kind.gives) == ("text", "text")
    if not is_pairs and (unfit := [name for name in names if name in OF_PAIRS]):
        raise InputError(
            f"--drop {unfit[0]} is for pairs of texts, and the task is {own.task}.", "Leave it out."
        )
    if IN_EVALUATION in names and not own.eval_data:
        raise InputError(
            f"--drop {IN_EVALUATION} needs --eval-data. A share that is held out never overlaps.",
            "Leave it out.",
        )


def _check_weights(own: OwnData) -> None:
    weights, corpora = len(own.train_weights), len(own.train_data)
    if weights and (weights != corpora or len(own.train_targets) not in (0, corpora)):
        listed = f" and {len(own.train_targets)} of --train-targets" * bool(own.train_targets)
        raise InputError(
            f"There are {weights} of --train-weights for {corpora} of --train-data{listed}.",
            "Give one of each for every corpus. Quote a pattern to keep its files together.",
        )
    if weights == 1:
        raise InputError("--train-weights has only one corpus to weigh.", "Leave it out.")
    if weights and len(set(own.train_data)) < corpora and not own.train_targets:
        raise InputError(
            "--train-data names a corpus twice.", "Name it once, with a higher weight."
        )


def _unseen(own: OwnData) -> OwnData:
    if own.task is None and not own.train_targets:
        raise InputError("A dry run does not look into a bucket for the task.", "Give --task.")
    return own.model_copy(update={"task": own.task or task_for("text", "text").name})


def check_recorded_files(own: OwnData | None, params: Params) -> None:
    """A run keeps absolute paths, so it loses them when its project is moved."""
    for name, recorded in own.places().items() if own else ():
        for place in () if getattr(params, name) else recorded:
            if not expand(place):
                raise InputError(
                    f"{place}, which this run has on record as {option_for(name)}, is gone.",
                    "If the files have moved, give their options and --data-dir again.",
                )


def check_outside_the_data(own: OwnData, written: dict[str, Location]) -> None:
    folders = [place for places in own.places().values() for place in places]
    for (option, directory), folder in itertools.product(written.items(), folders):
        inner = name_under(directory, folder)
        if inner is not None and not any(map(is_litter, inner.split("/"))):
            raise InputError(
                f"{option} {directory} is inside {folder}, so it would be read as data.",
                "Give a directory outside that folder.",
            )


def hint_at_aligned_files(own: OwnData, params: Params) -> str | None:
    names = [place.name.removesuffix(".gz").rpartition(".") for place in own.train_data]
    if params.task or not own.kind or own.kind.takes or len(names) != 2:
        return None
    (stem, _, first), (other_stem, _, second) = names
    if stem != other_stem or first == second or not (first + second).isalpha():
        return None
    return "Both files are read as one text. To translate, give the second as --train-targets."


def describe_task(own: OwnData) -> str:
    columns = " to ".join(repr(name) for name in (own.input_column, own.target_column) if name)
    return f"The task is {own.task}" + f", from the column {columns}" * bool(columns) + "."
