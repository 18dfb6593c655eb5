"""Trains a translator straight from gettext catalogues, with the defaults, and checks its scores.

`t2tflow predict` answers the held-out messages again, and the `sacrebleu` command scores that.
"""

import argparse
import json
import math
import re
import subprocess
import sys
from pathlib import Path

from harness import T2TFLOW, go_offline

from t2tflow._config.text import normalized
from t2tflow._data.readers.reading import Reading
from t2tflow._data.readers.selection import holdout_limit, is_held_out
from t2tflow._records.run_dir import RunDir, Settings

_HELD_OUT_SHARE = 0.05


def write_held_out(work: Path, count: int) -> None:
    settings = RunDir(work / "model").read(Settings)
    assert settings and settings.recipe.own_data
    everything = list(Reading(settings.recipe.own_data, training=True))
    limit = holdout_limit(everything, _HELD_OUT_SHARE)
    examples = [example for example in everything if is_held_out(example, limit)]
    assert len(examples) == count, "the run has held out other messages"
    for side, name in enumerate(("inputs", "references")):
        lines = (
            normalized(str(example[side]), "normal").replace("\r", " ") for example in examples
        )
        (work / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def by_the_command(work: Path, engine: str, tokenizer: str) -> dict[str, float]:
    files = ("--input", work / "inputs", "--output", work / engine)
    subprocess.run([*T2TFLOW, "predict", work / "model", "--engine", engine, *files], check=True)
    options = ("-i", f"{work}/{engine}", "-m", "bleu", "chrf", "-tok", tokenizer, "-w", "6", "-b")
    command = [sys.executable, "-m", "sacrebleu", f"{work}/references", *options]
    return dict(zip(("bleu", "chrf"), json.loads(subprocess.check_output(command)), strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a new directory")
    parser.add_argument("catalogues", nargs="+", help=".mo or .po files of one language")
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    go_offline(work / "prefect")
    places = (f"--data-dir={work}/data", f"--output-dir={work}/model")
    command = [*T2TFLOW, "run", "--json", *places, "--train-data", *arguments.catalogues]
    result = json.loads(subprocess.check_output(command))
    write_held_out(work, result["data"]["examples"]["eval"])
    (tokenizer,) = re.findall(r"tok:(\w+)", result["signatures"]["bleu"])
    ours = {name: result["metrics"][name] for name in ("bleu", "chrf")}
    theirs = {e: by_the_command(work, e, tokenizer) for e in ("tensorflow", "ctranslate2")}
    facts = {key: result[key] for key in ("global_step", "signatures", "warnings")}
    print(json.dumps({**result["data"]["examples"], **facts, "run": ours, **theirs}, indent=2))
    return int(not all(math.isclose(ours[n], theirs["tensorflow"][n], abs_tol=1e-5) for n in ours))


if __name__ == "__main__":
    sys.exit(main())
