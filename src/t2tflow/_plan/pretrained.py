"""What `--pretrained` settles in a plan: the revision and the model."""

from typing import Any

from t2tflow._records.run_dir import RunDir, Settings
from t2tflow._records.series import Series
from t2tflow._records.sweep import TRIALS
from t2tflow._spec.no_code_tasks.classify_pretrained import PRETRAINED
from t2tflow._spec.pretrained import as_on_record, folder_of, is_pinned
from t2tflow._spec.recipe import OwnData
from t2tflow._storage import BucketPath
from t2tflow.errors import InputError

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
        from t2tflow._pretrained.folder import check_folder

        check_folder(folder, source)
    elif not is_pinned(source):
        from t2tflow._pretrained.hub import pinned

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
