"""The options that say how to read a table, for the commands that use a model."""

import argparse
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from t2tflow._config.recipe import OwnData
    from t2tflow._storage import Location

# Spelt out, since loading the parameters of a run would delay each first answer.
TABLE_OPTIONS = {
    "input_column": "A name, a language or a number. By default the one that it was trained on.",
    "header_line": "The line or row that names the columns, or 0 if none does.",
    "sheet": "The sheet of a workbook.",
    "separator": "The character between columns, tab, or none for plain lines.",
    "quotes": "csv if quotation marks enclose cells, or text if they are part of them.",
    "encoding": "That of a file that is not Unicode, such as cp1250.",
    "max_skipped": "The percentage of rows that may be faulty. The default is 10.",
}


def add_table_options(group: Any) -> None:
    for name, text in TABLE_OPTIONS.items():
        group.add_argument(
            f"--{name.replace('_', '-')}", metavar=name.split("_")[-1].upper(), help=text
        )


def reading_options(arguments: argparse.Namespace, files: "list[Location]") -> "OwnData":
    """Checked as those of a run are."""
    from t2tflow._config.recipe import OwnData
    from t2tflow.params import Params

    names = (*TABLE_OPTIONS, "target_column")
    given = {name: value for name in names if (value := vars(arguments).get(name)) is not None}
    checked = Params(**given)
    return OwnData(train_data=files, **{name: getattr(checked, name) for name in given})
