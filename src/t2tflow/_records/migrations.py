"""Upgrades the records of earlier releases when they are read. Files on disk are left as they are.

Each migration edits a record's JSON in place, from one format version to the next. Where an earlier
release had another default, the migration writes that value out, so that no other code has to know
it. The tables in this file are therefore frozen, and must not be shared with today's defaults.

Release 0.1.0 stored formats 1 and 2. When it rewrote a record of format 1, it kept the version and
added the fields of format 2, so a migration from version 1 has to accept both.
"""

import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from t2tflow._config.hparams import parse_hparams
from t2tflow._config.metrics import is_flattering
from t2tflow._storage import Location, parse_location
from t2tflow._storage.digests import value_digest
from t2tflow.errors import T2TFlowError

Json = dict[str, Any]
Migration = Callable[[Json, Location], None]


def upgrade(record: Json, path: Location, file_name: str, version: int) -> None:
    """Bring `record`, which was read from `path`, up to `version` of its kind's format."""
    while record["format_version"] < version:
        MIGRATIONS[file_name, record["format_version"]](record, path)
        record["format_version"] += 1


def _new_fields_have_defaults(record: Json, path: Location) -> None:
    """Change nothing, for a version that only added fields whose defaults suit older records."""


def _iter_raw_lineage(records: Location) -> Iterator[Json]:
    """Yield the stored JSON of a run's invocations, newest first, and skip any that is damaged."""
    files: list[Location] = list(records.glob("history/*.json"))
    for file in sorted(files, key=str, reverse=True):
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            lineage = json.loads(file.read_bytes())
            if lineage["data"]["survey"]["examples"] and lineage["recipe"] and lineage["result"]:
                yield lineage


# Recipes, in settings.json and in the lineage.

_LENGTH_FIELDS = ("batch_size", "epochs", "min_steps", "max_steps", "min_example_size")
_CLASSIFY = "t2tflow_classify"
_LINEAR = "t2tflow_linear"
_BAG_OF_WORDS = "t2tflow_bag_of_words"
_BAG_OF_WORDS_HPARAM = re.compile(r"\b(hidden_size|num_filters|word_dropout|embedding_stddev)\s*=")
_CLASSIFIERS = (_CLASSIFY, "t2tflow_classify_images", "t2tflow_classify_pretrained")
# For each task's problem: its default model, and the values of `_LENGTH_FIELDS`.
_TASKS = {
    "t2tflow_translate": ("transformer", (2048, 20, 600, 1500, 0)),
    "t2tflow_language_model": ("transformer", (2048, 10, 300, 1500, 0)),
    "t2tflow_classify_images": ("t2tflow_conv_net", (64, 30, 600, 6000, 0)),
    "t2tflow_classify_pretrained": ("t2tflow_bert", (1024, 3, 30, 1200, 0)),
    _CLASSIFY: (_BAG_OF_WORDS, (4096, 12, 300, 15_000, 0)),
}
_LINEAR_LENGTH = (8192, 10, 300, 30_000, 128)
_ENCODER_LENGTHS = {
    "transformer_encoder": (4096, 12, 300, 1500, 0),
    "universal_transformer_encoder": (4096, 12, 300, 1000, 0),
    "lstm_encoder": (1024, 12, 300, 3000, 0),
    "text_cnn": (4096, 12, 300, 1000, 0),
}


# The changes that each of the tasks' hparams sets made to T2T's `transformer_tiny`, or for a
# classifier to `basic_params1`.
_CLASSIFIER_HPARAMS = {
    "learning_rate_schedule": "constant*linear_warmup*linear_decay",
    "learning_rate_warmup_steps": 20,
    "learning_rate_decay_steps": 200,
    "weight_decay": 0.0,
    "clip_grad_norm": 0.0,
    "batch_shuffle_size": 32,
    "initializer": "xavier",
    "initializer_gain": 1.0,
}
_HPARAMS_SETS: dict[str, Json] = {
    "t2tflow_translate": {
        "batch_size": 2048,
        "learning_rate_warmup_steps": 500,
        "learning_rate_constant": 0.7,
    },
    "t2tflow_language_model": {
        "batch_size": 2048,
        "learning_rate_warmup_steps": 200,
        "learning_rate_constant": 0.5,
    },
    _LINEAR: {
        **_CLASSIFIER_HPARAMS,
        "batch_size": 8192,
        "min_length_bucket": 128,
        "length_bucket_step": 1.5,
        "max_length": 1024,
        "optimizer": "t2tflow_adagrad",
        "learning_rate_constant": 0.003,
        "learning_rate_schedule": "constant*linear_decay",
        "learning_rate_decay_steps": 15_000,
        "dropout": 0.5,
        "label_smoothing": 0.0,
        "daisy_chain_variables": False,
        "num_buckets": 2**20,
        "class_balance": 0.3,
        "adagrad_start": 0.3,
    },
    "t2tflow_classify": {
        **_CLASSIFIER_HPARAMS,
        "hidden_size": 64,
        "num_filters": 32,
        "batch_size": 4096,
        "length_bucket_step": 1.5,
        "max_length": 1024,
        "optimizer": "true_adam",
        "learning_rate_constant": 0.003,
        "dropout": 0.3,
        "label_smoothing": 0.0,
        "word_dropout": 0.4,
        "embedding_stddev": 0.01,
    },
    "t2tflow_classify_images": {
        **_CLASSIFIER_HPARAMS,
        "hidden_size": 128,
        "num_filters": 16,
        "batch_size": 64,
        "dropout": 0.25,
        "label_smoothing": 0.05,
        "learning_rate_constant": 0.002,
    },
    "t2tflow_classify_pretrained": {
        **_CLASSIFIER_HPARAMS,
        "hidden_size": 0,
        "num_hidden_layers": 0,
        "learning_rate_constant": 0.0,
        "learning_rate_warmup_steps": 100,
        "learning_rate_decay_steps": 900,
        "optimizer": "adam",
        "optimizer_adam_beta1": 0.9,
        "optimizer_adam_beta2": 0.999,
        "clip_grad_norm": 1.0,
        "dropout": 0.1,
        "label_smoothing": 0.0,
        "batch_size": 1024,
        "max_length": 256,
        "length_bucket_step": 1.2,
        "train_embeddings": False,
    },
}


def _task_defaults(recipe: Json, defaults_version: int) -> Json:
    """Return the values for which a recipe of format 2 had only the number of their release."""
    problem = recipe["problem"]
    model, length = _TASKS[problem]
    defaults: Json = {"problem": problem, "model": model, "hparams_set": problem}
    own_sets = (_LINEAR, problem) if problem == _CLASSIFY else (problem,)
    defaults["hparams_sets"] = {name: _HPARAMS_SETS[name] for name in own_sets}
    if problem == "t2tflow_language_model":
        defaults["decode_hparams"] = "beam_size=1"
    model_lengths = {_LINEAR: _LINEAR_LENGTH} if problem == _CLASSIFY else {}
    if defaults_version == 2 and problem in _CLASSIFIERS:
        defaults |= {"best_metric": "neg_log_perplexity", "calibrates": True}
    if defaults_version == 2 and problem == _CLASSIFY:
        model_lengths |= _ENCODER_LENGTHS
        if not _fell_back_to_bag_of_words(recipe):
            defaults |= {"model": _LINEAR, "hparams_set": _LINEAR}
    defaults["length"] = dict(zip(_LENGTH_FIELDS, length, strict=True))
    defaults["model_lengths"] = {
        name: dict(zip(_LENGTH_FIELDS, values, strict=True))
        for name, values in model_lengths.items()
    }
    return defaults


def _fell_back_to_bag_of_words(recipe: Json) -> bool:
    """Return True if the run's command would select that model without naming it in format 2.

    An hparam of that model did so, and so did any sweep over a range.
    """
    if recipe["model"] != _BAG_OF_WORDS:
        return False
    is_trial = recipe["horizon"] > 0
    has_its_hparam = _BAG_OF_WORDS_HPARAM.search(recipe["hparams"]) is not None
    return has_its_hparam or (is_trial and "model" in recipe["chosen"])


def _vocabulary_rule(statistics: Json) -> str:
    """Return the rule that builds a dataset's vocabulary again.

    The rule of format 2 differs from that of format 1 only where it has split or sampled the text.
    """
    return "sampled" if statistics.get("splits_runs") or statistics.get("sampled") else "whole_text"


# Earlier formats listed which of these were inferred from user data, as `chosen`.
_INFERRED = ("model", "hparams_set", "train_steps", "task", "input_column", "target_column")
# The other parameters whose default was not empty.
_DEFAULTS = {
    "train_steps": 1000,
    "eval_steps": 100,
    "checkpoint_steps": 1000,
    "accumulate": 1,
    "export_checkpoint": "last",
    "average_last": 5,
    "vocab_size": 8192,
    "image_size": 32,
}
_NO_PARAMETERS = {
    *("adopted_hparams", "chosen", "decodes", "fits_steps_to_data", "fitted_hparams", "horizon"),
    *("own_data", "speed", "still_holds_out", "task_defaults", "vocabulary_rule"),
}
_KEPT_BY_A_CHILD = ("task", "vocab_size", "image_size")
_TRIAL_EVAL_STEPS = 10_000
_PARAMETER_NAMES = {"usr_dir": "t2t_usr_dir", "flags": "t2t_flag", "parent": "init_from"}


def _infer_sources(recipe: Json) -> dict[str, str]:
    """Return where a recipe's values came from. A value that equals its default is automatic."""
    own_data, parent = recipe["own_data"], recipe.get("parent")
    defaults = _DEFAULTS | {
        "best_metric": recipe.get("task_defaults", {}).get("best_metric", "loss"),
        "tmp_dir": f"{recipe['data_dir']}/tmp",
    }
    sources = {}
    for name, value in (recipe | (own_data or {})).items():
        if own_data and name in _INFERRED:
            is_automatic = name in recipe["chosen"]
        else:
            is_unset = value is False or value in (None, "", [], {})
            is_automatic = is_unset or value == defaults.get(name)
        if not is_automatic and name not in _NO_PARAMETERS:
            sources[_PARAMETER_NAMES.get(name, name)] = "user"
    if own_data:
        del sources["problem"]
    switches = recipe["speed"] | {"no_tuning": not recipe["speed"]["tuned"], "tuned": False}
    sources |= {name: "user" for name, is_on in switches.items() if is_on}
    # A sweep sets these for a trial, until that has won.
    if recipe["horizon"] and recipe["eval_steps"] >= _TRIAL_EVAL_STEPS:
        del sources["eval_steps"]
    elif not recipe["decodes"]:
        sources["no_bleu"] = "user"
    for name in sources.keys() & {"problem", "model", "hparams_set", *_KEPT_BY_A_CHILD}:
        if parent and (name in _KEPT_BY_A_CHILD or parent[name] == recipe[name]):
            sources[name] = "parent"
        elif not parent and recipe["adopted_hparams"] and name not in _KEPT_BY_A_CHILD:
            sources[name] = "adopted"
    return sources


def _upgrade_recipe(recipe: Json, vocabulary_rule: str) -> None:
    """Replace a recipe's `defaults_version` and `chosen` with the values that they implied."""
    defaults_version = recipe.pop("defaults_version", 1)
    if recipe["own_data"] and recipe["problem"] in _TASKS:
        recipe["task_defaults"] = _task_defaults(recipe, defaults_version)
        recipe["vocabulary_rule"] = vocabulary_rule
    recipe["sources"] = _infer_sources(recipe)
    if recipe["own_data"]:
        recipe["split_rule"] = "exact"
    del recipe["chosen"]


def _training_statistics(settings: Json, path: Location) -> Json | None:
    """Return the statistics of a run's dataset, from its lineage or else the data directory."""
    for lineage in _iter_raw_lineage(path.parent):
        statistics: Json = lineage["data"]["survey"]
        if statistics.get("train_digest") == settings["train_digest"]:
            return statistics
    # A run that was killed has no lineage.
    recipe = settings["recipe"]
    name = f"t2tflow/datasets/{recipe['problem']}-{settings['dataset']}.json"
    with suppress(T2TFlowError, OSError, ValueError, LookupError, TypeError):
        return dict(json.loads((parse_location(recipe["data_dir"]) / name).read_bytes())["survey"])
    return None


def _settings_to_3(settings: Json, path: Location) -> None:
    """Upgrade the stored recipe, with the vocabulary rule that fits the run's dataset."""
    recipe = settings["recipe"]
    if recipe["own_data"] and (statistics := _training_statistics(settings, path)):
        rule = _vocabulary_rule(statistics)
    else:
        # The release that began the run has most likely generated its data too.
        rule = "sampled" if recipe.get("defaults_version") == 2 else "whole_text"
    _upgrade_recipe(recipe, rule)


def _lineage_to_2(lineage: Json, path: Location) -> None:
    """Make `serving_dir` absolute.

    Format 1 stored it relative to the working directory, which is looked for above the run.
    """
    typed, output_dir = lineage["parameters"].get("serving_dir"), lineage["result"]["output_dir"]
    if not (typed and output_dir and isinstance(path, Path)):
        return
    if typed.startswith(("/", "~")) or "://" in typed:
        return
    # The project may have moved, so the search goes up from where the run is and where it was.
    above_then = (Path(output_dir), *Path(output_dir).parents)
    for now, then in zip(path.parents[2:], above_then, strict=False):
        if (now / typed).is_dir():
            lineage["parameters"]["serving_dir"] = str(parse_location(then / typed))
            return


def _lineage_to_3(lineage: Json, path: Location) -> None:
    """Upgrade the recipe and the dataset statistics of an invocation's record."""
    recipe, statistics = lineage["recipe"], lineage["data"]["survey"]
    _upgrade_statistics(statistics, recipe["problem"])
    _upgrade_recipe(recipe, _vocabulary_rule(statistics))
    _drop_flattering_metrics(lineage["result"], path)


# Datasets.


def _upgrade_statistics(statistics: Json, problem: str) -> None:
    """Fill in `growth`, and drop a source file that was listed by mistake."""
    profile, sources = statistics["profile"], statistics["sources"]
    if profile.get("growth") is None:
        # It was not measured, so a target may exceed its input by as much as its own length.
        lengths = profile["lengths"]
        has_targets = "targets" in lengths and ("inputs" in lengths or problem in _TASKS)
        profile["growth"] = {n: int(n) for n in lengths["longer"]} if has_targets else {}
    # This file of t2tflow's was listed by mistake, and changes with every release.
    sources["files"] = {
        name: stamp
        for name, stamp in sources["files"].items()
        if not name.endswith("/t2tflow/_runtime/fork_server.py")
    }


def _dataset_to_2(dataset: Json, path: Location) -> None:
    """Mark a dataset as outdated if it left out evaluation examples with unknown labels.

    Scores on it are too high, since every model gets those examples wrong.
    """
    profile = dataset["survey"]["profile"]
    for warning in profile["warnings"]:
        # A warning listed only five skipped examples, and the rest may have been of that kind.
        is_truncated = "evaluation examples: " in warning and warning.endswith("; …")
        if "which the training data lacks" in warning or (is_truncated and profile["classes"]):
            dataset["is_outdated"] = True
    dataset["lists_its_uses"] = False


def _dataset_to_3(dataset: Json, path: Location) -> None:
    """Make the definition depend on the vocabulary rule, as `datasets._definition_digest` does."""
    _upgrade_statistics(dataset["survey"], dataset["problem"])
    if dataset["definition"] and _vocabulary_rule(dataset["survey"]) == "sampled":
        dataset["definition"] = value_digest(dataset["definition"], "sampled")


# Evaluations.

# Format 1 decoded this many examples for each of `eval_steps`.
_DECODED_PER_STEP = 32


def _drop_flattering_metrics(record: Json, path: Location) -> None:
    """Remove the metrics that are not shown from every result in a record, however deep.

    A sweep keeps the scores that it ranks by apart from these.
    """
    if isinstance(record.get("metrics"), dict):
        classes = (record.get("data") or {}).get("classes") or ()
        for scores in (record["metrics"], record.get("partial") or {}):
            for name in [name for name in scores if is_flattering(name, len(classes) or None)]:
                del scores[name]
    for value in record.values():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict):
                _drop_flattering_metrics(item, path)


def _evaluation_to_2(evaluation: Json, path: Location) -> None:
    """Invalidate an evaluation whose BLEU is for unsegmented text, so that it is run again."""
    scores = evaluation["scores"]
    if "bleu" in scores["metrics"] and not scores.get("signatures"):
        # Imported here, since sacreBLEU would slow the start of every command.
        from t2tflow._evaluation.metrics import tokenizer_for

        if tokenizer_for([sample["reference"] for sample in scores["samples"]]) != "13a":
            evaluation["fingerprint"] = ""


def _evaluation_to_3(evaluation: Json, path: Location) -> None:
    """Record which scores cover only a part of the data, where that can still be known."""
    scores = evaluation["scores"]
    invocations = _iter_raw_lineage(path.parent)
    lineage = next(
        (i for i in invocations if i["result"].get("metrics") == scores["metrics"]), None
    )
    scores["left_out"] = None
    data = lineage["result"].get("data") if lineage else None
    _drop_flattering_metrics(scores | {"data": data}, path)
    if scores.get("partial") is not None:
        return
    scores["partial"] = {}
    if lineage is None:
        return
    recipe, counts = lineage["recipe"], {}
    if "bleu" in scores["metrics"]:
        counts["bleu"] = _DECODED_PER_STEP * recipe["eval_steps"]
    if scores["confusion"]:
        rows = scores["confusion"]["counts"].values()
        counts["macro_f1"] = sum(sum(row.values()) for row in rows)
    on_test_set = recipe["flags"].get("eval_use_test_set", "").lower() in ("true", "t", "1")
    total = lineage["data"]["survey"]["examples"]["test" if on_test_set else "eval"]
    scores["partial"] = {
        name: {"examples": count, "total": total} for name, count in counts.items() if count < total
    }


# From a record's `file_name` and a format version to the migration to the next version.
MIGRATIONS: dict[tuple[str, int], Migration] = {
    ("settings.json", 1): _new_fields_have_defaults,
    ("settings.json", 2): _settings_to_3,
    ("history/*.json", 1): _lineage_to_2,
    ("history/*.json", 2): _lineage_to_3,
    ("t2tflow/datasets/*.json", 1): _dataset_to_2,
    ("t2tflow/datasets/*.json", 2): _dataset_to_3,
    ("train.json", 1): _new_fields_have_defaults,
    ("evaluate.json", 1): _evaluation_to_2,
    ("evaluate.json", 2): _evaluation_to_3,
    ("status.json", 1): _new_fields_have_defaults,
    ("sweep.json", 1): _new_fields_have_defaults,
    ("sweep-status.json", 1): _new_fields_have_defaults,
    ("status.json", 2): _drop_flattering_metrics,
    ("sweep.json", 2): _drop_flattering_metrics,
    ("sweep-status.json", 2): _drop_flattering_metrics,
    ("found.json", 1): _new_fields_have_defaults,
    ("parent-scores.json", 1): _new_fields_have_defaults,
    ("temperatures.json", 1): _new_fields_have_defaults,
    ("decisions/*.json", 1): _new_fields_have_defaults,
    ("assets.extra/t2tflow.json", 1): _new_fields_have_defaults,
    ("assets.extra/t2tflow.json", 2): _new_fields_have_defaults,
}


# Files that an earlier release did not write, or kept elsewhere.

# An export that has any of these has had a checksums.json too.
_SINCE_CHECKSUMS = ("ctranslate2.json", "ctranslate2", "scoring.meta")
# Where formats 1 and 2 kept the gate's files for a model, under a serving directory's records.
_EVIDENCE_PLACES = {
    "test.json": "tests/{}.json",
    "seen.v2.npy": "seen/{}.v2.npy",
    "seen.v1.npy": "seen/{}.v1.npy",
}


def export_digests(export: Location) -> dict[str, str] | None:
    """Return the digests that are known of an export without checksums.json.

    In format 1, a run had those of its newest export, and an export had none of its own. The result
    is None for a later export, which has lost that file.
    """
    if any((export / "assets.extra" / name).exists() for name in _SINCE_CHECKSUMS):
        return None
    # The export has to load even if its run cannot be read.
    with suppress(T2TFlowError, OSError, ValueError, LookupError, TypeError):
        if export.parent.name == "export":
            done = json.loads((export.parent.parent / "t2tflow" / "export.json").read_bytes())
            if str(done["version"]) == export.name:
                return {name: stamp["sha256"] for name, stamp in done["files"].items()}
    return {}


def evidence_in_serving_dir(serving_dir: Location, model: str) -> dict[str, Location]:
    """Return the gate's files for `model` that still lie in a serving directory, by their names."""
    records = serving_dir / "t2tflow"
    files = {name: records / place.format(model) for name, place in _EVIDENCE_PLACES.items()}
    return {name: file for name, file in files.items() if file.is_file()}


def models_with_evidence(serving_dir: Location) -> set[str]:
    """Return the models for which `evidence_in_serving_dir` may find a file."""
    patterns = (f"t2tflow/{place.format('*')}" for place in _EVIDENCE_PLACES.values())
    return {file.name.partition(".")[0] for p in patterns for file in serving_dir.glob(p)}


class RecoveredSweep(NamedTuple):
    """What the records of a sweep's trials tell about its parameters."""

    ranked_trials: list[str]
    changes: Json
    """The values in which the sweep's parameters differ from a trial's. None removes one."""
    notes: list[str]


def sweep_parameters(sweep_dir: Location) -> RecoveredSweep:
    """Recover the parameters of a sweep from its state, since format 1 did not store them."""
    state = json.loads((sweep_dir / "t2tflow" / "sweep.json").read_bytes())
    result: Json = {"trials": state["trials"].values(), "best": None}
    with suppress(FileNotFoundError):
        result = json.loads((sweep_dir / "t2tflow" / "sweep-status.json").read_bytes())["result"]
    ranked = [trial["name"] for trial in result["trials"]]
    trials = [trial for name, trial in state["trials"].items() if name in ranked]

    sets = list(dict.fromkeys(trial["hparams_set"] for trial in trials))
    axes: dict[str, dict[str, None]] = {}
    for trial in trials:
        for name, value in parse_hparams(trial["hparams"]).items():
            axes.setdefault(name, {})[value] = None
    notes = []
    if len(sets) * math.prod(map(len, axes.values())) != len(trials):
        notes.append("Its hparams_range and samples are only in its report. Add them.")
        axes = {}

    first_rungs = [min(map(int, trial["scores"])) for trial in trials if trial["scores"]]
    changes = {name: state["terms"][name] for name in ("hparams", "train_steps", "rank_by")}
    changes |= {
        "hparams_set": None,
        "hparams_sets": sets,
        "grid": [f"{name}={','.join(values)}" for name, values in axes.items()],
        "no_halving": len(first_rungs) > 1 and min(first_rungs) == changes["train_steps"],
    }
    if not result["best"]:
        # Without a winner, these are a trial's, which only has to give a score.
        changes |= dict.fromkeys(("eval_steps", "no_bleu", "no_export"))
    return RecoveredSweep(ranked, changes, notes)
