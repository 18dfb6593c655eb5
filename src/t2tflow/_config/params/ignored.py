"""A setting that is accepted takes effect. One that cannot is refused with the reason.

Which of T2T's decode hparams take effect, and why the others cannot. A test keeps it whole.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Literal, NamedTuple

from t2tflow._config.hparams import as_mapping, is_true
from t2tflow._config.recipe import Recipe
from t2tflow.errors import InputError


class Idle(NamedTuple):
    """A setting that would have no effect."""

    kind: Literal["decode hparam", "trainer flag"]
    name: str
    value: str
    reason: str
    instead: str = ""

    def is_in(self, recipe: Recipe | None) -> bool:
        if recipe is None:
            return False
        held = recipe.flags if self.kind == "trainer flag" else as_mapping(recipe.decode_hparams)
        return held.get(self.name) == self.value

    def __str__(self) -> str:
        return f"The {self.kind} {self.name}={self.value} has no effect: {self.reason}."


def refuse_new(idle: Iterable[Idle], on_record: Recipe | None) -> None:
    """A run that already has such a setting still opens."""
    if new := [setting for setting in idle if not setting.is_in(on_record)]:
        hints = dict.fromkeys(setting.instead for setting in new if setting.instead)
        leave_out = "Leave them out." if new[1:] else "Leave it out."
        raise InputError("\n".join(map(str, new)), " ".join([leave_out, *hints]))


# The export's graph, the engines or `predict` obey these, if the model's answer is a sequence.
OBEYED = frozenset(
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
# These take effect where the model's own code reads them.
LEFT_TO_MODELS = frozenset(
    {"block_size", "force_decode_length", "guess_and_check_epsilon", "guess_and_check_top_k"}
)


class _Unused(NamedTuple):
    reason: str
    instead: str
    defaults: dict[str, float | str]
    """To name one of these asks for nothing, so it is no mistake."""


UNUSED = (
    _Unused(
        "T2T defines it and never reads it",
        "alpha and extra_length steer the length of answers.",
        {"eos_penalty": 0, "min_length_ratio": 0, "insertion_parallel": False},
    ),
    _Unused(
        "it is about the files of t2t-decoder",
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
    _Unused(
        "it is about the passes of t2t-decoder over a data set",
        "--eval-steps limits the evaluation, and --evaluator scores checkpoints as they appear.",
        {"num_samples": -1, "num_decodes": 1, "decode_timeout_mins": 240},
    ),
    _Unused(
        "only t2t-decoder adds a task's id to its inputs",
        "Send that id to the SavedModel, at the end of each input.",
        {"multiproblem_task_id": -1},
    ),
    _Unused(
        "it is about the pictures and videos that t2t-decoder writes",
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
    _Unused(
        "it is about the logs of the MLPerf benchmark",
        "",
        {"mlperf_decode_step": 0, "mlperf_threshold": 25, "mlperf_success": False},
    ),
)


def idle_for_any_model(changes: str) -> list[Idle]:
    """A model of the user's may still read one of them."""
    given = as_mapping(changes)
    found = [
        Idle("decode hparam", name, given[name], group.reason, group.instead)
        for group in UNUSED
        for name, default in group.defaults.items()
        if name in given and not _spells(given[name], default)
    ]
    scores = given.get("write_beam_scores", "")
    if is_true(scores) and not is_true(given.get("return_beams", "")):
        reason, instead = "there are no beams to write", "Or add return_beams=True."
        found.append(Idle("decode hparam", "write_beam_scores", scores, reason, instead))
    return found


def _spells(text: str, value: float | str) -> bool:
    if isinstance(value, bool):
        return is_true(text) == value
    with suppress(ValueError):
        return value in (text, float(text))
    return text == value
