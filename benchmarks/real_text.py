"""How translators cope with paragraphs, capitals, placeholders, tags and glossaries.

One model has learnt Multi30k's captions, which have next to none of these. The other is trained
here on Debian's German messages, which are full of them.
"""

import hashlib
import re
import statistics
import subprocess
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

import sacrebleu
from babel.messages import Catalog, pofile

from benchmarks.cli import Command, add_corpus_argument, add_work_argument
from benchmarks.gate import LOCALES, read_catalogue
from benchmarks.harness import prepare_work_dir, run_json, write_csv
from benchmarks.http_server import send_load, served
from benchmarks.measuring import print_header, print_row
from benchmarks.multi30k import TEST_SPLIT, read_pairs
from t2tflow._config.statistics import RealTextRow
from t2tflow._evaluation.real_text import SENTENCES_PER_LINE, check_real_text, translate_all
from t2tflow._inference.loading import LoadOptions, load_model
from t2tflow._records.resolver import resolve_model
from t2tflow.serving import Predictor

Pairs = list[tuple[str, str]]

CATALOGUES = LOCALES / "de" / "LC_MESSAGES"
HELD_OUT_MESSAGES = 1000
# The most BLEU that each form of text may lose, by the first word of its row.
MAX_BLEU_LOSS = {"five": 0.5, "in": 2.0, "with": 3.0}
MAX_ORDINARY_BLEU_LOSS = 0.5
MIN_SHARE = 0.95
MAX_CAPITALS_COST = 2
MIN_THROUGHPUT_SHARE = 0.9
CLIENTS = 16
REPETITIONS = 3
_FORMAT_FLAGS = {
    "python-format": r"%\(\w+\)",
    "python-brace-format": r"\{\w*\}",
    "c-format": r"%",
}


def read_messages() -> Pairs:
    """Return the messages as programs print them, white space included, shuffled by a hash."""
    pairs = {}
    # The iso_* catalogues are lists of names.
    for path in sorted(CATALOGUES.glob("[!i]*.mo")):
        for key, translation in read_catalogue(path).items():
            # The key of a plural is a tuple, and a context stands before its message.
            if isinstance(key, str) and (source := key.rpartition("\x04")[2]).strip():
                pairs[" ".join(source.split())] = (source, translation)
    return sorted(pairs.values(), key=lambda pair: hashlib.sha256(pair[0].encode()).digest())


def bleu(translations: Sequence[str], references: Sequence[str]) -> float:
    return float(sacrebleu.corpus_bleu(translations, [references]).score)


def translate(predictor: Predictor, inputs: Sequence[str]) -> list[str]:
    """Return the translations, without the warnings that `predict` would issue."""
    return [candidates[0].text for candidates in predictor.candidates(inputs, 1)]


def cpu_seconds(predictor: Predictor, inputs: Sequence[str]) -> float:
    """Return the processor time that it takes to translate the inputs."""
    began = time.process_time()
    translate(predictor, inputs)
    return time.process_time() - began


def meets_target(row: RealTextRow) -> bool:
    """Return True if a row of the report's table has lost little, and has kept its spans."""
    if row.bleu is None or row.plain_bleu is None:
        return (row.kept or 0) >= MIN_SHARE
    if row.plain_bleu - row.bleu > MAX_BLEU_LOSS[row.name.split()[0]]:
        return False
    return row.kept is None or (row.kept == 1 and (row.placed_by_model or 0) >= MIN_SHARE)


def check_forms(model: Path, pairs: Pairs) -> bool:
    """Print the report's table for all of `pairs`, and return whether it meets the targets."""
    inputs, references = map(list, zip(*pairs, strict=True))
    predictor = Predictor(model)
    plain = translate(predictor, inputs)
    score, raw_score = (
        bleu(texts, references) for texts in (plain, translate(Predictor(model, raw=True), inputs))
    )
    rows = check_real_text(load_model(resolve_model(model), LoadOptions()), pairs, plain)

    print_header("input", "sentences", "BLEU", "as plain sentences", "came through", "by the model")
    print_row("as it is, against `--raw`", len(pairs), f"{score:.2f}", f"{raw_score:.2f}", "", "")
    for row in rows:
        scores = ("" if each is None else f"{each:.2f}" for each in (row.bleu, row.plain_bleu))
        shares = ("" if each is None else f"{each:.1%}" for each in (row.kept, row.placed_by_model))
        print_row(row.name, row.examples, *scores, *shares)

    capitals = [text.upper() for text in inputs]
    cost = cpu_seconds(predictor, capitals) / cpu_seconds(predictor, inputs)
    print(f"\nCapitals take {cost:.2f} times the processor time.", flush=True)
    is_no_worse = raw_score - score <= MAX_ORDINARY_BLEU_LOSS
    return is_no_worse and cost < MAX_CAPITALS_COST and all(map(meets_target, rows))


def report_unpunctuated_lines(model: Path, pairs: Pairs) -> None:
    """Print the BLEU of five captions to a line, including those that lack their full stop."""
    predictor = Predictor(model)
    inputs, references = map(list, zip(*pairs, strict=True))

    def join(texts: list[str]) -> list[str]:
        starts = range(0, len(texts), SENTENCES_PER_LINE)
        return [" ".join(texts[start : start + SENTENCES_PER_LINE]) for start in starts]

    joined = bleu(translate(predictor, join(inputs)), join(references))
    alone = bleu(join(translate(predictor, inputs)), join(references))
    print(f"All captions, five to a line: {joined:.2f} BLEU, against {alone:.2f} alone.")


def rejected_by_msgfmt(pairs: Pairs, file: Path) -> set[str]:
    """Return the messages whose translations `msgfmt --check-format` rejects."""
    catalog = Catalog(locale="de", fuzzy=False)
    for source, target in pairs:
        message = catalog.add(source, target)
        formats = (flag for flag, pattern in _FORMAT_FLAGS.items() if re.search(pattern, source))
        message.flags = set(list(formats)[:1])
    with file.open("wb") as stream:
        pofile.write_po(stream, catalog, width=0)
    command = ["msgfmt", "--check-format", "--output-file=/dev/null", str(file)]
    errors = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    lines = {int(line) for line in re.findall(r"(?m)^.*?\.po:(\d+): (?!warning)", errors)}
    with file.open("rb") as stream:
        starts = {message.lineno or 0: str(message.id) for message in pofile.read_po(stream)}
    return {starts[max(start for start in starts if start <= line)] for line in lines}


def check_messages(model: Path, pairs: Pairs, work: Path) -> bool:
    """Translate real messages, and return whether all translations are valid."""
    # A compiled catalogue does not say which messages are format strings. One whose own
    # translation fails the check is none.
    not_formats = rejected_by_msgfmt(pairs, work / "references.po")
    inputs = [source for source, _ in pairs if source not in not_formats]
    texts, placed = translate_all(load_model(resolve_model(model), LoadOptions()), inputs)
    rejected = rejected_by_msgfmt(list(zip(inputs, texts, strict=True)), work / "translations.po")
    print(
        f"msgfmt rejects {len(rejected)} of {len(inputs):,} messages. The model placed "
        f"{placed:.1%} of their own spans.",
        flush=True,
    )
    return not rejected


def check_throughput(model: Path, inputs: Sequence[str]) -> bool:
    """Compare the server's throughput with and without `--raw`, taking turns."""
    rates: dict[bool, list[float]] = {False: [], True: []}
    for is_raw in (False, True) * REPETITIONS:
        with served(model, *(["--raw"] if is_raw else [])) as server:
            send_load(server.url, inputs, CLIENTS, lambda number: number < 200)
            result = send_load(server.url, inputs, CLIENTS, lambda number: number < 2 * len(inputs))
        assert not result.failures
        rates[is_raw].append(len(result.latencies) / result.seconds)
    handled, raw = map(statistics.median, rates.values())
    print(f"The server translates {handled:.0f} sentences a second, and {raw:.0f} with --raw.")
    return handled >= MIN_THROUGHPUT_SHARE * raw


def add_arguments(parser: ArgumentParser) -> None:
    add_corpus_argument(parser)
    parser.add_argument("captions", type=Path, help="a run that the quality benchmark made")
    add_work_argument(parser)
    parser.add_argument("--messages", type=Path, help="the run that an earlier call made")


def write_messages(pairs: Pairs, work: Path) -> tuple[str, ...]:
    """Write `pairs` as a table, and return the options with which t2tflow trains on it."""
    table = write_csv(work / "messages.csv", ("source", "target"), pairs)
    return (f"--train-data={table}", "--quotes=csv")


def train_on_messages(pairs: Pairs, work: Path) -> Path:
    """Train the default translator on `pairs`, and return its output directory."""
    directories = (f"--data-dir={work}/data", f"--output-dir={work}/model")
    run_json("run", *write_messages(pairs, work), "--seed=1", *directories)
    return work / "model"


def run(arguments: Namespace) -> bool:
    """Measure a model of captions and one of programs' messages on real text."""
    work = prepare_work_dir(arguments.work)
    messages = read_messages()
    held_out = messages[:HELD_OUT_MESSAGES]
    messages_model = arguments.messages or train_on_messages(messages[HELD_OUT_MESSAGES:], work)
    captions = read_pairs(arguments.corpus, TEST_SPLIT)

    print("The model of captions, on Multi30k's test set:\n")
    met = [check_forms(arguments.captions, captions)]
    report_unpunctuated_lines(arguments.captions, captions)
    met.append(check_throughput(arguments.captions, [source for source, _ in captions]))
    print("\nThe model of captions, on the messages:")
    met.append(check_messages(arguments.captions, held_out, work))
    print("\nThe model of messages, on those that were held out:\n")
    met.append(check_forms(messages_model, held_out))
    met.append(check_messages(messages_model, held_out, work))
    return all(met)


REAL_TEXT = Command(add_arguments, run)
