"""The options that control how `predict` and `score` read a table."""

import argparse
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from t2tflow._config.recipe import UserData
    from t2tflow._storage import Location

# These are not generated from `Params`, whose import would delay the first prediction.
TABLE_OPTIONS = {
    "input_column": "A name, a language or a number. By default, the column used in training.",
    "header_line": "The line or row that names the columns, or 0 if none does.",
    "sheet": "The sheet of a workbook.",
    "separator": "The character between columns, tab, or none for plain lines.",
    "quotes": "csv if quotation marks enclose cells, or text if they are part of them.",
    "encoding": "The encoding of a file that is not Unicode, such as cp1250.",
    "max_skipped": "The percentage of rows that may be invalid. The default is 10.",
}


def add_table_options(group: Any) -> None:
    """Add the options in `TABLE_OPTIONS` to an argparse group."""
    for name, text in TABLE_OPTIONS.items():
        group.add_argument(
            f"--{name.replace('_', '-')}", metavar=name.split("_")[-1].upper(), help=text
        )


def user_data_from_arguments(arguments: argparse.Namespace, files: "list[Location]") -> "UserData":
    """Return the user data settings for reading `files`, validated like the options of a run."""
    from t2tflow._config.recipe import UserData
    from t2tflow.params import Params

    names = (*TABLE_OPTIONS, "target_column")
    given = {name: value for name in names if (value := vars(arguments).get(name)) is not None}
    params = Params(**given)
    return UserData(train_data=files, **{name: getattr(params, name) for name in given})
