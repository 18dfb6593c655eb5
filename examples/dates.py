"""Data for the demo's task, which is to rewrite dates as people write them in ISO 8601."""

import datetime
import random
from pathlib import Path

_FORMS = ("{day} {month} {year}", "{month} {day}, {year}", "the {nth} of {month}, {year}")
_FIRST = datetime.date(1960, 1, 1)
_LAST = datetime.date(2039, 12, 31)


def _spell(date: datetime.date, form: str) -> str:
    ending = {1: "st", 2: "nd", 3: "rd", 21: "st", 22: "nd", 23: "rd", 31: "st"}.get(date.day, "th")
    month = f"{date:%B}"
    return form.format(day=date.day, nth=f"{date.day}{ending}", month=month, year=date.year)


def make_pairs(count: int) -> list[tuple[str, str]]:
    """Return `count` pairs of a written date and its ISO form, seeded and with no date twice."""
    draw = random.Random(0)
    days = draw.sample(range(_FIRST.toordinal(), _LAST.toordinal() + 1), count)
    dates = map(datetime.date.fromordinal, days)
    return [(_spell(date, draw.choice(_FORMS)), date.isoformat()) for date in dates]


def write_pairs(pairs: list[tuple[str, str]], inputs: Path, targets: Path) -> None:
    """Write the pairs to two aligned text files, with one example to a line."""
    inputs.parent.mkdir(parents=True, exist_ok=True)
    inputs.write_text("".join(f"{written}\n" for written, _ in pairs))
    targets.write_text("".join(f"{iso}\n" for _, iso in pairs))


MODEL_OPTIONS = (
    "--vocab-size=256",
    "--hparams=hidden_size=64,filter_size=128,num_hidden_layers=1,batch_size=1024,"
    "symbol_modality_num_shards=1,batch_shuffle_size=16,"
    "learning_rate_warmup_steps=100,learning_rate_constant=0.5",
    "--seed=1",
)
