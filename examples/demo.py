"""Trains a Transformer to rewrite dates, and tries its export on 100 dates that it never saw."""

import shlex
import subprocess
import sys
from pathlib import Path

import dates

TRAINING_EXAMPLES = 8000
UNSEEN_EXAMPLES = 100
SHOWN_EXAMPLES = 8
MIN_CORRECT = 95


def t2tflow(*words: str, stdin: str | None = None) -> str:
    """Print and run a t2tflow command, and return its output. Exit if the command fails."""
    print(f"\n$ t2tflow {shlex.join(words)}", flush=True)
    command = [sys.executable, "-m", "t2tflow", *words]
    done = subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout


def main(directory: Path) -> int:
    """Run the demo in `directory`, and return 0 if the model gets enough dates right."""
    pairs = dates.make_pairs(TRAINING_EXAMPLES + UNSEEN_EXAMPLES)
    dates.write_pairs(pairs[:TRAINING_EXAMPLES], directory / "dates.txt", directory / "iso.txt")
    summary = t2tflow(
        "run",
        f"--train-data={directory / 'dates.txt'}",
        f"--train-targets={directory / 'iso.txt'}",
        f"--data-dir={directory / 'data'}",
        f"--output-dir={directory / 'model'}",
        "--train-steps=600",
        *dates.MODEL_OPTIONS,
    )
    print(summary.partition("\n\n")[0])

    unseen = pairs[TRAINING_EXAMPLES:]
    inputs = "".join(f"{written}\n" for written, _ in unseen)
    predictions = t2tflow("predict", str(directory / "model"), stdin=inputs).splitlines()
    for (written, _), prediction in zip(unseen[:SHOWN_EXAMPLES], predictions, strict=False):
        print(f"{written:>32}  ->  {prediction}")
    correct = sum(
        prediction == iso for (_, iso), prediction in zip(unseen, predictions, strict=True)
    )
    print(f"\n{correct} of {UNSEEN_EXAMPLES} unseen dates are exactly right.")
    return 0 if correct >= MIN_CORRECT else 1


if __name__ == "__main__":
    try:
        sys.exit(main(Path(sys.argv[1] if len(sys.argv) > 1 else "demo")))
    except KeyboardInterrupt:
        sys.exit(130)
