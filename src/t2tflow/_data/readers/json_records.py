"""The records of a JSON document, one at a time, however it is cut into lines.

JSON's numbers. They stay as they are written, but one number is only one class.

Records that hold a chat, as a table of what the user said and what the assistant replied.
"""

import functools
import itertools
import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from t2tflow._config.recipe import OwnData
from t2tflow._data.readers import table
from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.limits import MOST_CHARACTERS, MOST_CLASSES, too_long
from t2tflow._data.readers.table import MARKED_BAD, Row, Table, as_text, name_key, text_row
from t2tflow.errors import InputError

_MOST_ZEROS = 30


class Number(str):
    """A number as it is written."""

    __slots__ = ()


@lru_cache(1024)
def plain(written: Number) -> str:
    """The same for 1, 1.0 and 1e0. No digit is lost, as it would be in a float."""
    if len(written.lower().partition("e")[2]) > 4 or abs(Decimal(written).adjusted()) > _MOST_ZEROS:
        return str(written)
    text = f"{Decimal(written):f}"
    text = text.rstrip("0").rstrip(".") if "." in text else text
    return "0" if text == "-0" else text


class Spellings:
    """The training labels alone decide, in any order: other evaluation data renames no class."""

    def __init__(self, training_labels: Callable[[], Iterator[Number]]) -> None:
        self._training_labels = training_labels

    @cached_property
    def _chosen(self) -> dict[str, str]:
        chosen: dict[str, str] = {}
        for written in self._training_labels():
            if chosen.setdefault(number := plain(written), str(written)) != written:
                chosen[number] = number
            if len(chosen) > MOST_CLASSES:
                break
        return chosen

    def label(self, written: Number, *, training: bool) -> str:
        number = plain(written)
        # It wins wherever it occurs, so most files need no second pass.
        if training and number == written:
            return number
        return self._chosen.setdefault(number, str(written))


Records = Callable[[], Iterator[tuple[int, object]]]
_COLUMNS = ("prompt", "response")
_ROLE_KEYS, _TEXT_KEYS = ("role", "from"), ("content", "value", "text", "parts")
_USERS = {"user", "human", "prompter"}
_ASSISTANTS = {"assistant", "gpt", "chatgpt", "model", "bot", "chatbot"}
_SAMPLED_RECORDS = 10
_role_key = functools.lru_cache(64)(name_key)


def _first(message: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((message[key] for key in keys if message.get(key) is not None), None)


def _role(message: object) -> str:
    return _role_key(str(_first(message, _ROLE_KEYS))) if isinstance(message, dict) else ""


def is_chat(value: object) -> bool:
    return isinstance(value, list) and any(_role(turn) in _USERS | _ASSISTANTS for turn in value)


def _messages(record: object) -> list[Any]:
    """Preference data keeps the prompt apart from the replies, of which one is the worse."""
    if not isinstance(record, dict):
        return record if isinstance(record, list) and is_chat(record) else []
    chats = {key: value for key, value in record.items() if key != "rejected" and is_chat(value)}
    prompt = chats.pop("prompt", None) or [{"role": "user", "content": record.get("prompt")}]
    rest: list[Any] = chats.get("messages") or next(iter(chats.values()), [])
    has_prompt = any(_role(turn) in _USERS for turn in rest)
    return rest if has_prompt or not rest else [*prompt, *rest]


def _text(message: object) -> str:
    content = _first(message, _TEXT_KEYS) if isinstance(message, dict) else None
    parts = content if isinstance(content, list) else [content]
    texts = (as_text(part.get("text") if isinstance(part, dict) else part) for part in parts)
    return "\n".join(filter(None, texts))


def _is_zero(value: object) -> bool:
    return (plain(value) if isinstance(value, Number) else as_text(value)) == "0"


def _is_marked_bad(record: object) -> bool:
    """Unpaired preference data, such as KTO's, has a verdict on each reply."""
    if not isinstance(record, dict):
        return False
    label = record.get("label")
    return label is False or ("completion" in record and _is_zero(label))


def _fields(records: list[object]) -> dict[str, list[str]]:
    """The values that stand beside the chats, but for a verdict on them."""
    fields: dict[str, list[str]] = {}
    for record in (record for record in records if isinstance(record, dict)):
        is_judged = is_chat(record.get("completion"))
        for name, value in record.items():
            text = "" if isinstance(value, dict) else as_text(value)
            if text and not (is_judged and name == "label"):
                fields.setdefault(name_key(name), []).append(text)
    return fields


def _are_examples(fields: dict[str, list[str]]) -> bool:
    # A `source` that recurs names the collection that a chat is from.
    sources = fields.get("source", [])
    keys = fields.keys() - ({"source"} if len(set(sources)) < len(sources) else set())
    has_target = any(kind.fullmatch(key) for kind in (table.LABEL, table.ANSWER) for key in keys)
    return has_target and any(map(table.INPUT.fullmatch, keys))


def _exchanges(messages: list[Any]) -> Iterator[tuple[str, str]]:
    """Several messages in a row from one side are one turn."""
    spoken = (m for m in messages if _role(m) in _USERS | _ASSISTANTS and _text(m).strip())
    prompt = ""
    for is_user, turn in itertools.groupby(spoken, lambda message: _role(message) in _USERS):
        # A weight of 0 marks a reply that is not to be learnt.
        text = "\n".join(_text(m) for m in turn if not _is_zero(m.get("weight")))
        if is_user:
            prompt = text
        elif prompt and text:
            yield prompt, text


def chat_table(
    path: Path, records: Records, own: OwnData, unit: str, doubts: list[str]
) -> Table | None:
    """None for other records, and where other fields of these are named or are examples."""
    named = {name_key(name) for name in (own.input_column, own.target_column) if name}
    first = [record for _, record in itertools.islice(records(), _SAMPLED_RECORDS)]
    if 2 * sum(map(bool, map(_messages, first))) <= len(first):
        return None
    fields = _fields(first)
    asks_for_chat = named <= set(_COLUMNS) and not named <= fields.keys()
    if _are_examples(fields) and not asks_for_chat:
        if "response" not in fields:
            doubts.append(
                f"The chats in {path.name} are left out, since its other fields make examples. "
                "To learn the replies, give --input-column prompt --target-column response."
            )
        return None
    if named - set(_COLUMNS):
        return None
    known = len(doubts)

    def rows() -> Iterator[Row]:
        for number, record in records():
            if _is_marked_bad(record):
                yield Row(number, (), aside=MARKED_BAD)
                continue
            exchanges = list(_exchanges(messages := _messages(record)))
            if record is None:
                yield Row(number, (), "is not a JSON object")
            elif not exchanges:
                yield Row(number, (), "has no reply of an assistant to a user")
            elif len(messages) > 2 and len(doubts) == known:
                doubts.append(
                    f"Each reply in {path.name} is paired with the user's turn before it. System "
                    f"prompts, tools and earlier turns, as in {unit} {number:,}, are no part of "
                    "its input."
                )
            yield from (text_row(number, exchange) for exchange in exchanges)

    return Table(path, _COLUMNS, rows, unit, doubts)


_REMEDY = "Save it as JSON Lines: one object on each line."
_NOT_SPACE, _AFTER_A_VALUE = re.compile(r"\S"), re.compile(r"[\s,:\]}]|(?<=[\]}\"])")
# An object of more characters than this is no record, but holds the records.
_LARGEST_RECORD = 1 << 20
# NaN is a gap.
DECODER = json.JSONDecoder(
    parse_int=Number, parse_float=Number, parse_constant=lambda _name: None, strict=False
)


class _TooLongError(Exception):
    pass


class _Cursor:
    def __init__(self, file: InputFile) -> None:
        self._path, self._chunks = file.path, file.chunks()
        self._text, self._place, self._lines = "", 0, 0

    def _grow(self) -> bool:
        """At least doubles what is left, so that a long value is not parsed over and over."""
        rest = self._text[self._place :]
        more = [next(self._chunks, "")]
        while more[-1] and sum(map(len, more)) < len(rest):
            more.append(next(self._chunks, ""))
        if more[0]:
            self._lines += self._text.count("\n", 0, self._place)
            self._text, self._place = "".join([rest, *more]), 0
        return bool(more[0])

    def fault(self, what: str, place: int | None = None) -> InputError:
        line = self._lines + self._text.count("\n", 0, self._place if place is None else place) + 1
        return InputError(f"{self._path} is not JSON: {what}, in line {line:,}.", "Mend it.")

    def peek(self) -> str:
        while not (found := _NOT_SPACE.search(self._text, self._place)):
            self._place = len(self._text)
            if not self._grow():
                return ""
        self._place = found.start()
        return found[0]

    def skip(self, mark: str) -> bool:
        is_there = self.peek() == mark
        self._place += is_there
        return is_there

    def value(self, most: int = MOST_CHARACTERS) -> object:
        self.peek()
        while True:
            try:
                value, end = DECODER.raw_decode(self._text, self._place)
                # A number may go on in the next chunk.
                if _AFTER_A_VALUE.match(self._text, end) or not self._grow():
                    self._place = end
                    return value
            except RecursionError:
                raise self.fault("Values are nested too deeply") from None
            except json.JSONDecodeError as error:
                # Only an open string has its fault far from the end of what was read.
                is_cut = len(self._text) - error.pos < 16 or "Unterminated" in error.msg
                if is_cut and len(self._text) - self._place > most:
                    raise _TooLongError from None
                if not is_cut or not self._grow():
                    raise self.fault(error.msg.removesuffix(" at"), error.pos) from None

    def members(self, closing: str) -> Iterator[None]:
        """Stops before each. A comma after the last is forgiven."""
        while not self.skip(closing):
            yield
            if not self.skip(",") and self.peek() != closing:
                raise self.fault(f"Expecting ',' or '{closing}'")


def records_of(file: InputFile) -> Iterator[object]:
    """An array, also one that is wrapped in an object, or objects that follow one another."""
    cursor = _Cursor(file)
    try:
        if cursor.peek() == "{":
            try:
                first = cursor.value(_LARGEST_RECORD)
            except _TooLongError:
                yield from _wrapped(cursor, file)
            else:
                yield from [first] if cursor.peek() else _unwrapped(first, file)
        while cursor.peek():
            if cursor.skip("["):
                yield from (cursor.value() for _ in cursor.members("]"))
            else:
                yield cursor.value()
    except _TooLongError:
        raise too_long(f"A value in {file.path}") from None


def _wrapped(cursor: _Cursor, file: InputFile) -> Iterator[object]:
    """A large object. Its other members are a record of their own if it has no array."""
    others, arrays = {}, 0
    cursor.skip("{")
    for _ in cursor.members("}"):
        key = str(cursor.value())
        if not cursor.skip(":"):
            raise cursor.fault("Expecting ':'")
        if not cursor.skip("["):
            others[key] = cursor.value()
            continue
        for place, _ in enumerate(cursor.members("]")):
            arrays += (is_table := cursor.peek() == "{") and not place
            if arrays > 1:
                raise _several_arrays(file)
            value = cursor.value()
            yield from [value] if is_table else []
    yield from [] if arrays else _unwrapped(others, file)


def _several_arrays(file: InputFile) -> InputError:
    return InputError(f"{file.path} holds several arrays of objects.", _REMEDY)


def _unwrapped(document: object, file: InputFile) -> list[object]:
    assert isinstance(document, dict)
    if len(document) > 1 and all(isinstance(v, dict) and "0" in v for v in document.values()):
        raise InputError(
            f"{file.path} holds its data column by column.",
            'Save it as JSON Lines: in pandas, with orient="records" and lines=True.',
        )
    arrays = [v for v in document.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if not arrays or any(map(is_chat, arrays)):
        return [document]
    if arrays[1:]:
        raise _several_arrays(file)
    return arrays[0]
