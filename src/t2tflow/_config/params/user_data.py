"""The parameters that describe a user's own files."""

import codecs
import os
import re
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from t2tflow._config.filters import RATIO, parse_filters
from t2tflow._config.no_code_tasks import NO_CODE_TASKS, TaskName
from t2tflow._config.no_code_tasks.classify_pretrained import PRETRAINED
from t2tflow._config.params.base import Group, Name, NameOrFolder, OneOrMore, Places, option_for
from t2tflow._config.recipe import FILES
from t2tflow._storage import PREFIXES, locate

_OF_TABLES = ("input_column", "target_column", "header_line", "sheet", "separator", "quotes")
_SEPARATORS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


class OwnFiles(Group):
    train_data: Places = None
    """Your files, patterns for them, or a folder of pictures. It replaces a problem."""
    train_targets: Places = None
    """For aligned text: the answer to each line of train_data."""
    train_weights: list[Annotated[float, Field(gt=0)]] | None = None
    """For each of train_data, its share of the examples that are drawn, whatever its size."""
    eval_data: Places = None
    """Examples to evaluate on. By default a share of train_data is held out."""
    eval_targets: Places = None
    """For aligned text: the answer to each line of eval_data."""
    task: TaskName | None = Field(
        default=None, description=f"One of {', '.join(NO_CODE_TASKS)}. By default the data says."
    )
    input_column: Name | None = None
    """The column of inputs: a name, a language, a number from 1, or several as in title+body."""
    target_column: Name | None = None
    """The column of answers or labels. By default each column is the one that plainly is."""
    header_line: int | None = Field(default=None, ge=0, le=100_000)
    """The line or row that names the columns, or 0 if none does. By default it is found."""
    sheet: Name | None = None
    """The sheet of a workbook. By default the only one with data."""
    separator: str | None = None
    """The character between columns, tab, or none for plain lines. By default it is found."""
    quotes: Literal["csv", "text"] | None = None
    """csv if quotation marks enclose cells, or text if they are part of them."""
    encoding: Name | None = None
    """The encoding of text files that are not Unicode, such as cp1250. By default it is found."""
    max_skipped: float | None = Field(default=None, ge=0, le=100)
    """The percentage of examples that may be skipped as faulty. The default is 10."""
    drop: Annotated[list[str] | None, OneOrMore] = None
    """Training examples to drop: duplicates, copies, length-ratio[=2] or in-evaluation."""
    vocab_size: int | None = Field(default=None, ge=16, le=2**20)
    """The number of subwords to aim for. The default is 8192."""
    image_size: int | None = Field(default=None, ge=8, le=1024)
    """The side of the square that pictures are scaled to. The default is 32."""
    pretrained: NameOrFolder | None = None
    """For classify: an encoder to start from. A folder, or NAME[@REVISION] on Hugging Face."""

    @field_validator("pretrained", mode="before")
    @classmethod
    def _is_no_page(cls, given: object) -> object:
        if page := re.match(r"https?://(?:huggingface|hf)\.co/([^/?]+/?[^/?]*)", str(given)):
            raise ValueError(f"give only its name, such as {page[1]}")
        return given

    @field_validator("pretrained")
    @classmethod
    def _a_folder_is_absolute(cls, given: str | None) -> str | None:
        if given and (given.startswith((".", "~", "/", *PREFIXES)) or os.path.isdir(given)):  # noqa: PTH112
            return str(locate(given))
        return given

    @field_validator("input_column", "target_column", "sheet", mode="before")
    @classmethod
    def _numbers_are_names(cls, given: object) -> object:
        return str(given) if type(given) is int else given

    @field_validator("train_weights", mode="before")
    @classmethod
    def _one_or_more(cls, given: object) -> object:
        items = given if isinstance(given, list | tuple) else [given] * (given is not None)
        parts = (re.split(r"[\s:]+|,\s+", i.strip()) if isinstance(i, str) else [i] for i in items)
        return [weight for part in parts for weight in part] or None

    @field_validator("drop")
    @classmethod
    def _are_filters(cls, given: list[str] | None) -> list[str] | None:
        limits = parse_filters(part for text in given or () for part in text.split(","))
        return [
            f"{k}={v}".removesuffix(".0") if k == RATIO else k for k, v in limits.items()
        ] or None

    @field_validator("separator")
    @classmethod
    def _is_one_character(cls, given: str | None) -> str | None:
        separator = given and _SEPARATORS.get(given.lower(), given)
        if separator not in (None, "none") and (len(str(separator)) != 1 or separator in '"\r\n\0'):
            raise ValueError("give one character, tab or none")
        return separator

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, name: str | None) -> str | None:
        try:
            b"text".decode(name or "utf-8", "replace")
        except (LookupError, ValueError):
            raise ValueError("give the name of an encoding, such as cp1252 or shift_jis") from None
        return name and codecs.lookup(name).name

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        for inputs, targets in (FILES[:2], FILES[2:]):
            if getattr(self, targets) and not getattr(self, inputs):
                raise ValueError(f"{option_for(targets)} answers {option_for(inputs)}. Give both.")
        if self.pretrained and self.task not in (None, PRETRAINED.name):
            raise ValueError(f"--pretrained does not apply to the task {self.task}. Leave it out.")
        aligned, kind = FILES[1::2], NO_CODE_TASKS.get(str(self.task))
        unfit = {
            "aligned text": _OF_TABLES if self.train_targets and self.eval_targets else (),
            "a language model": aligned if kind and not kind.takes else (),
            "pictures": (*aligned, *_OF_TABLES) if kind and kind.takes == "picture" else (),
            "a pretrained encoder": ("vocab_size",) if self.pretrained else (),
        }
        if self.train_targets and not self.eval_data:
            unfit["aligned text"] = _OF_TABLES
        for data, names in unfit.items():
            if given := [name for name in names if getattr(self, name) is not None]:
                raise ValueError(f"{option_for(given[0])} does not apply to {data}. Leave it out.")
        return self
