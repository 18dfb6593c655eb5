"""The weights of a child's step 0.

Which of a parent's variables go into which of its child's.

Keeps the optimizer away from the variables that `--freeze` names.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators import text_encoder
from tensor2tensor.utils import optimize

from t2tflow._diagnostics.explanations import summarize
from t2tflow._records.parent import LoadedWeights, ParentDir
from t2tflow._runtime.checkpoint_files import DamagedCheckpointError, Values, read_values
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.export.interface import live_encoders
from t2tflow._storage import Location
from t2tflow._storage.staging import stage_file
from t2tflow.errors import InputError

Shapes = Mapping[str, tuple[int, ...]]

# The step, the optimizer's state, and the averages that older releases of T2T kept.
_OF_TRAINING = re.compile(r"global_step$|(training|losses_avg|train_stats)/|beta\d_power")
_CLASSES = re.compile(r"(?<=class_label_modality_)\d+")
_MOST_SHOWN = 6


def is_weight(name: str) -> bool:
    return not _OF_TRAINING.match(name)


def listed(names: Sequence[str], separator: str = ", ") -> str:
    more = [f"and {len(names) - _MOST_SHOWN:,} more"] if names[_MOST_SHOWN:] else []
    return separator.join([*names[:_MOST_SHOWN], *more])


def _has_class_axis(name: str, shape: tuple[int, ...]) -> bool:
    return bool((classes := _CLASSES.search(name)) and shape[-1:] == (int(classes[0]),))


def _but_for_classes(name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[:-1] if _has_class_axis(name, shape) else shape


@dataclass(frozen=True)
class Match:
    sources: dict[str, str]
    """For a variable of the child's, the parent's."""
    new: list[str]
    unused: list[str]


def match(child: Shapes, parent: Shapes) -> Match:
    """By name, of which a classifier's holds its number of classes. Raises if they do not fit."""
    ours = sorted(filter(is_weight, child))
    theirs = {_CLASSES.sub("", name): name for name in sorted(filter(is_weight, parent))}
    sources = {name: theirs[key] for name in ours if (key := _CLASSES.sub("", name)) in theirs}
    new = [name for name in ours if name not in sources]
    unused = [name for name in theirs.values() if name not in sources.values()]
    faults = [
        f"{name}: was {parent[source]}, now {child[name]}"
        for name, source in sources.items()
        if _but_for_classes(name, child[name]) != _but_for_classes(source, parent[source])
    ]
    lacks_embeddings = any("symbol_modality" in name for name in new)
    is_mostly_new = 2 * _weights(child, new) > _weights(child, ours)
    if not faults and (lacks_embeddings or is_mostly_new):
        faults = [f"only the parent has {listed(unused)}"] * bool(unused)
        faults.append(f"only this model has {listed(new)}")
    if faults:
        raise InputError(
            "The parent's weights do not fit this model:\n  " + listed(faults, "\n  "),
            "Leave out the --model, --hparams-set or --hparams that change its shape.",
        )
    return Match(sources, new, unused)


def _weights(shapes: Shapes, names: Sequence[str]) -> int:
    return sum(math.prod(shapes[name]) for name in names)


def carried_over(
    name: str, fresh: np.ndarray, old: np.ndarray, labels: Sequence[str], old_labels: Sequence[str]
) -> tuple[np.ndarray, int]:
    """The child's value, and how many of its weights are the parent's. Classes go by label."""
    if not _has_class_axis(name, fresh.shape):
        return old.astype(fresh.dtype), old.size
    value, columns = fresh.copy(), {label: column for column, label in enumerate(old_labels)}
    shared = [column for column, label in enumerate(labels) if label in columns]
    value[..., shared] = old[..., [columns[labels[column]] for column in shared]]
    return value, value[..., shared].size


_OTHER_PARENT = "Copy the parent again, or name an earlier checkpoint of it."


def shapes_at(prefix: Location) -> Shapes:
    """The index alone has them."""
    index = stage_file(prefix.parent / f"{prefix.name}.index")
    try:
        reader = tf.train.NewCheckpointReader(str(index.with_suffix("")))
        return {name: tuple(shape) for name, shape in reader.get_variable_to_shape_map().items()}
    except (tf.errors.OpError, RuntimeError, ValueError) as error:
        raise InputError(f"{prefix} is damaged. {summarize(error)}", _OTHER_PARENT) from None


def labels_of(experiment: Experiment) -> list[str]:
    targets = live_encoders(experiment).get("targets")
    is_labels = isinstance(targets, text_encoder.ClassLabelEncoder)
    return list(map(str, targets._class_labels)) if targets and is_labels else []


def _read(prefix: Path) -> Values:
    try:
        return read_values(prefix)
    except DamagedCheckpointError as error:
        raise InputError(
            f"The parent's weights cannot be read. {error.cause}", _OTHER_PARENT
        ) from None


def lay_over(fresh: Values, parent: ParentDir, labels: Sequence[str]) -> LoadedWeights:
    """Replace in `fresh` what the parent has. The step and the optimizer's state start anew."""
    with parent.weights.on_this_disk() as prefix:
        old = _read(prefix)
    old_labels = parent.encoders().labels
    matched = match(*({name: np.shape(v) for name, v in side.items()} for side in (fresh, old)))
    loaded = LoadedWeights(
        total=sum(np.size(value) for name, value in fresh.items() if is_weight(name)),
        new=matched.new,
        unused=matched.unused,
        kept_labels=[label for label in labels if label in old_labels],
        new_labels=[label for label in labels if label not in old_labels],
        dropped_labels=[label for label in old_labels if label not in labels],
    )
    for name, source in matched.sources.items():
        fresh[name], count = carried_over(
            name, fresh[name], np.asarray(old[source]), labels, old_labels
        )
        loaded.loaded += count
    return loaded


def in_words(loaded: LoadedWeights) -> list[tuple[str, bool]]:
    """Each line, and whether it is a warning."""
    share = "all" if loaded.loaded == loaded.total else f"{loaded.loaded:,} of"
    lines = [(f"train: {share} {loaded.total:,} weights are the parent's", False)]
    for names, text, is_warning in (
        (loaded.new, "These variables are new, and start from random values", True),
        (loaded.unused, "These variables of the parent's are not used", True),
        ([*map(repr, loaded.kept_labels)], "These labels are the parent's too", False),
        ([*map(repr, loaded.new_labels)], "These labels are new", False),
        (
            [*map(repr, loaded.dropped_labels)],
            "The data lacks these labels of the parent's, so the model cannot give them",
            True,
        ),
    ):
        if names:
            lines.append((f"{text}: {listed(names)}.", is_warning))
    return lines


_LEVELS_SHOWN = 3


def frozen_among(
    names: Sequence[str], trainable: Sequence[str], patterns: Sequence[str]
) -> list[str]:
    """Raises if a pattern would do nothing, or if nothing would be left to train."""
    scopes = dict.fromkeys("/".join(name.split("/")[:-1][:_LEVELS_SHOWN]) for name in names)
    hint = (
        f"A pattern is a part of a name, with * for any text. Names begin with {', '.join(scopes)}."
    )
    for pattern in patterns:
        if not any(fnmatchcase(name, f"*{pattern}*") for name in names):
            raise InputError(f"--freeze {pattern} matches no variable.", hint)
    frozen = [name for name in names if any(fnmatchcase(name, f"*{p}*") for p in patterns)]
    if patterns and (len(frozen) == len(names) or set(frozen) >= set(trainable)):
        raise InputError("--freeze leaves no variable to train.", hint)
    return frozen


def trainable_names() -> list[str]:
    return [variable.op.name for variable in tf.trainable_variables()]


@contextmanager
def freezing(patterns: Sequence[str]) -> Iterator[list[str]]:
    """For building a model. The list is filled with the names of the frozen variables."""
    t2t_optimize, frozen = optimize.optimize, list[str]()

    def without_frozen(*args: Any, variables: Any = None, **kwargs: Any) -> Any:
        names = [v.op.name for v in tf.global_variables() if v is not tf.train.get_global_step()]
        frozen.extend(frozen_among(names, trainable_names(), patterns))
        # Weight decay and weight noise go by this collection too.
        trainable = tf.get_collection_ref(tf.GraphKeys.TRAINABLE_VARIABLES)
        trainable[:] = [variable for variable in trainable if variable.op.name not in frozen]
        # Such as the moving averages of batch normalization.
        updates = tf.get_collection_ref(tf.GraphKeys.UPDATE_OPS)
        updates[:] = [update for update in updates if _written_by(update) not in frozen]
        variables = variables and [v for v in variables if v.op.name not in frozen]
        return t2t_optimize(*args, variables=variables, **kwargs)

    with patch.object(optimize, "optimize", without_frozen if patterns else t2t_optimize):
        yield frozen
    if patterns and not frozen:
        raise InputError(
            "--freeze needs a model that trains through one of T2T's optimizers.", "Leave it out."
        )


def _written_by(update: Any) -> str | None:
    inputs = getattr(update, "op", update).inputs
    return inputs[0].op.name if inputs else None
