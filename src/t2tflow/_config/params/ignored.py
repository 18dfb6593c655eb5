"""Finds and rejects settings that would be silently ignored.

A setting that is accepted has to take effect. The tables here say which of T2T's decode hparams do,
and why the others cannot. A test checks that they cover every decode hparam.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Literal, NamedTuple

from t2tflow._config.hparams import is_true, parse_hparams
from t2tflow._config.recipe import Recipe
from t2tflow.errors import InputError


class IgnoredSetting(NamedTuple):
    """A setting that would have no effect."""

    kind: Literal["decode hparam", "trainer flag"]
    name: str
    value: str
    reason: str
    instead: str = ""
    """A sentence on what to use instead, or ""."""

    def is_in(self, recipe: Recipe | None) -> bool:
        """Return True if `recipe` has this setting with the same value."""
        if recipe is None:
            return False
        settings = (
            recipe.flags if self.kind == "trainer flag" else parse_hparams(recipe.decode_hparams)
        )
        return settings.get(self.name) == self.value

    def __str__(self) -> str:
        return f"The {self.kind} {self.name}={self.value} has no effect: {self.reason}."


def reject_ignored_settings(
    ignored: Iterable[IgnoredSetting], stored_recipe: Recipe | None
) -> None:
    """Raise InputError for the `ignored` settings, except those that `stored_recipe` has.

    The exception lets a run that already has such a setting still be opened.
    """
    new = [setting for setting in ignored if not setting.is_in(stored_recipe)]
    if new:
        hints = dict.fromkeys(setting.instead for setting in new if setting.instead)
        leave_out = "Leave them out." if len(new) > 1 else "Leave it out."
        raise InputError("\n".join(map(str, new)), " ".join([leave_out, *hints]))


# The export's graph, the engines or `predict` apply these, if the model predicts a sequence.
SUPPORTED_DECODE_HPARAMS = frozenset(
    {
        "alpha",
        "batch_size",
        "beam_size",
        "export_extra_infer_outputs",
        "extra_length",
        "max_input_size",
        "return_beams",
        "skip_eos_postprocess",
        "write_beam_scores",
    }
)
# These take effect only if the model's own code reads them.
MODEL_SPECIFIC_DECODE_HPARAMS = frozenset(
    {"block_size", "force_decode_length", "guess_and_check_epsilon", "guess_and_check_top_k"}
)


class _UnusedHparams(NamedTuple):
    """A group of decode hparams that t2tflow never uses, all for the same reason."""

    reason: str
    instead: str
    defaults: dict[str, float | str]
    """Maps each hparam to T2T's default. Setting the default changes nothing, and is allowed."""


UNUSED_DECODE_HPARAMS = (
    _UnusedHparams(
        "T2T defines it and never reads it",
        "alpha and extra_length control the length of predictions.",
        {"eos_penalty": 0, "min_length_ratio": 0, "insertion_parallel": False},
    ),
    _UnusedHparams(
        "it applies only to the files of t2t-decoder",
        "`t2tflow predict --input FILE --output FILE` reads and writes one line for each input.",
        {
            "decode_to_file": "",
            "decode_reference": "",
            "decode_in_memory": False,
            "delimiter": "\n",
            "identity_output": False,
            "log_results": True,
            "shards": 1,
            "shard_id": 0,
            "shards_start_offset": 0,
            "shard_google_format": False,
        },
    ),
    _UnusedHparams(
        "it applies only to the passes of t2t-decoder over a dataset",
        "--eval-steps limits the evaluation, and --evaluator scores checkpoints as they appear.",
        {"num_samples": -1, "num_decodes": 1, "decode_timeout_mins": 240},
    ),
    _UnusedHparams(
        "only t2t-decoder adds a task's id to its inputs",
        "Send that id to the SavedModel, at the end of each input.",
        {"multiproblem_task_id": -1},
    ),
    _UnusedHparams(
        "it applies only to the images and videos that t2t-decoder writes",
        "",
        {
            "save_images": False,
            "display_decoded_images": False,
            "summaries_log_dir": "decode",
            "frames_per_second": 10,
            "border_percent": 2,
            "max_display_outputs": 10,
            "max_display_decodes": 5,
            "vgg_ckpt_path": "",
        },
    ),
    _UnusedHparams(
        "it applies only to the logs of the MLPerf benchmark",
        "",
        {"mlperf_decode_step": 0, "mlperf_threshold": 25, "mlperf_success": False},
    ),
)


def find_ignored_decode_hparams(decode_hparams: str) -> list[IgnoredSetting]:
    """Return the settings in a decode hparams string that no built-in model would use.

    A user's own model may still read one of them.
    """
    given = parse_hparams(decode_hparams)
    ignored = [
        IgnoredSetting("decode hparam", name, given[name], group.reason, group.instead)
        for group in UNUSED_DECODE_HPARAMS
        for name, default in group.defaults.items()
        if name in given and not _text_equals(given[name], default)
    ]
    scores = given.get("write_beam_scores", "")
    if is_true(scores) and not is_true(given.get("return_beams", "")):
        reason = "there are no beams to write"
        instead = "Or add return_beams=True."
        ignored.append(
            IgnoredSetting("decode hparam", "write_beam_scores", scores, reason, instead)
        )
    return ignored


def _text_equals(text: str, value: float | str) -> bool:
    """Return True if `text`, read as a boolean, a number or a string, equals `value`."""
    if isinstance(value, bool):
        return is_true(text) == value
    with suppress(ValueError):
        return value in (text, float(text))
    return text == value
