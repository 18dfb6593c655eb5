"""The parameters that describe the user's data files."""

import codecs
import os
import re
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from t2tflow._config.filters import LENGTH_RATIO, parse_filters
from t2tflow._config.no_code_tasks import NO_CODE_TASKS, PRETRAINED_TASKS, TaskName
from t2tflow._config.params.base import (
    Name,
    NameOrFolder,
    OneOrMore,
    ParamGroup,
    PathsParam,
    option_for,
)
from t2tflow._storage import PREFIXES, parse_location

_TABLE_PARAMETERS = ("input_column", "target_column", "header_line", "sheet", "separator", "quotes")
_TARGET_PARAMETERS = ("train_targets", "eval_targets")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


class UserDataParams(ParamGroup):
    """The user's data files and how to read them, as an alternative to a T2T problem."""

    train_data: PathsParam = None
    """Your files, patterns for them, or a folder of images. Give this or problem."""
    train_targets: PathsParam = None
    """For line-aligned text: the file with the target for each line of train_data."""
    train_weights: list[Annotated[float, Field(gt=0)]] | None = None
    """The sampling weight of each corpus in train_data, regardless of its size."""
    eval_data: PathsParam = None
    """Examples to evaluate on. By default a share of train_data is held out."""
    eval_targets: PathsParam = None
    """For line-aligned text: the file with the target for each line of eval_data."""
    synthetic_data: PathsParam = None
    """Aligned text that a model has made, such as back-translations. It is never evaluated on."""
    synthetic_targets: PathsParam = None
    """The file with the target for each line of synthetic_data."""
    synthetic_share: float | None = Field(default=None, gt=0, lt=1)
    """The share of the training examples that come from synthetic_data. The default is 0.5."""
    reverse: bool | None = None
    """Translate from the targets to the inputs. The same pairs are held out as without it."""
    task: TaskName | None = Field(
        default=None, description=f"One of {', '.join(NO_CODE_TASKS)}. By default it is inferred."
    )
    input_column: Name | None = None
    """The column of inputs: a name, a language, a number from 1, or several as in title+body."""
    target_column: Name | None = None
    """The column of targets, labels or documents. It is inferred, if that is unambiguous."""
    header_line: int | None = Field(default=None, ge=0, le=100_000)
    """The line or row that names the columns, or 0 if none does. By default it is detected."""
    sheet: Name | None = None
    """The sheet of a workbook. By default the only one with data."""
    separator: str | None = None
    """The character between columns, tab, or none for plain lines. By default it is detected."""
    quotes: Literal["csv", "text"] | None = None
    """csv if quotation marks enclose cells, or text if they are part of the text."""
    encoding: Name | None = None
    """The encoding of non-Unicode text files, such as cp1250. By default it is detected."""
    max_skipped: float | None = Field(default=None, ge=0, le=100)
    """The percentage of examples that may be skipped as invalid. The default is 10."""
    drop: Annotated[list[str] | None, OneOrMore] = None
    """Training examples to drop: duplicates, copies, length-ratio[=2] or in-evaluation."""
    replay: float | None = Field(default=None, ge=0, lt=1)
    """With init_from: the share of examples from the parent's data. 0 also drops its labels."""
    vocab_size: int | None = Field(default=None, ge=16, le=2**20)
    """The target number of subwords in the vocabulary. By default it suits the data."""
    image_size: int | None = Field(default=None, ge=8, le=1024)
    """The side, in pixels, of the square that images are scaled to. The default is 32."""
    pretrained: NameOrFolder | None = None
    """An encoder to classify or embed with: a folder, or NAME[@REVISION] on Hugging Face."""

    @field_validator("pretrained", mode="before")
    @classmethod
    def _reject_hub_url(cls, given: object) -> object:
        """Reject the URL of a model's page on Hugging Face, and suggest the model's name."""
        if page := re.match(r"https?://(?:huggingface|hf)\.co/([^/?]+/?[^/?]*)", str(given)):
            raise ValueError(f"give only its name, such as {page[1]}")
        return given

    @field_validator("pretrained")
    @classmethod
    def _make_folder_absolute(cls, given: str | None) -> str | None:
        """Make a folder's path absolute, and leave a name on the hub as it is."""
        if given and (given.startswith((".", "~", "/", *PREFIXES)) or os.path.isdir(given)):  # noqa: PTH112
            return str(parse_location(given))
        return given

    @field_validator("input_column", "target_column", "sheet", mode="before")
    @classmethod
    def _convert_number_to_text(cls, given: object) -> object:
        """Convert a column or sheet that is given as an integer to text."""
        return str(given) if type(given) is int else given

    @field_validator("train_weights", mode="before")
    @classmethod
    def _split_weights(cls, given: object) -> object:
        """Return the weights as a flat list, splitting text such as "3:1", "3 1" or "3, 1"."""
        if given is None:
            return None
        items = given if isinstance(given, list | tuple) else [given]
        weights: list[object] = []
        for item in items:
            if isinstance(item, str):
                weights += re.split(r"[\s:]+|,\s+", item.strip())
            else:
                weights.append(item)
        return weights or None

    @field_validator("drop")
    @classmethod
    def _normalize_filters(cls, given: list[str] | None) -> list[str] | None:
        """Validate the filters, and return them in their canonical spelling and order."""
        limits = parse_filters(part for text in given or () for part in text.split(","))
        filters = [
            f"{name}={limit}".removesuffix(".0") if name == LENGTH_RATIO else name
            for name, limit in limits.items()
        ]
        return filters or None

    @field_validator("separator")
    @classmethod
    def _normalize_separator(cls, given: str | None) -> str | None:
        """Return the separator as one character or "none", accepting names such as "tab"."""
        separator = given and _SEPARATOR_NAMES.get(given.lower(), given)
        if separator not in (None, "none") and (len(str(separator)) != 1 or separator in '"\r\n\0'):
            raise ValueError("give one character, tab or none")
        return separator

    @field_validator("encoding")
    @classmethod
    def _normalize_encoding(cls, name: str | None) -> str | None:
        """Return the canonical name of a text encoding, or raise ValueError if there is none."""
        try:
            b"text".decode(name or "utf-8", "replace")
        except (LookupError, ValueError):
            raise ValueError("give the name of an encoding, such as cp1252 or shift_jis") from None
        return name and codecs.lookup(name).name

    @model_validator(mode="after")
    def _check_data_options(self) -> Self:
        """Reject targets without their inputs, and options that do not apply to the data."""
        for inputs, targets in (("train_data", "train_targets"), ("eval_data", "eval_targets")):
            if getattr(self, targets) and not getattr(self, inputs):
                raise ValueError(f"{option_for(targets)} needs {option_for(inputs)}. Give both.")
        if bool(self.synthetic_data) != bool(self.synthetic_targets):
            raise ValueError("--synthetic-data and --synthetic-targets go together. Give both.")
        if self.pretrained and self.task not in (None, *PRETRAINED_TASKS):
            raise ValueError(f"--pretrained does not apply to the task {self.task}. Leave it out.")

        task = NO_CODE_TASKS.get(str(self.task))
        if self.train_targets and (self.eval_targets or not self.eval_data):
            self._reject_if_set(_TABLE_PARAMETERS, "aligned text")
        if task and not task.takes:
            self._reject_if_set(_TARGET_PARAMETERS, "a language model")
        if task and task.takes == "picture":
            self._reject_if_set((*_TARGET_PARAMETERS, *_TABLE_PARAMETERS), "images")
        if self.pretrained:
            self._reject_if_set(("vocab_size",), "a pretrained encoder")
        return self

    def _reject_if_set(self, names: tuple[str, ...], subject: str) -> None:
        """Raise ValueError if one of `names`, which do not apply to `subject`, is set."""
        for name in names:
            if getattr(self, name) is not None:
                raise ValueError(f"{option_for(name)} does not apply to {subject}. Leave it out.")
