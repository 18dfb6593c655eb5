"""Reads the texts that the `predict` task is given, from files of any format."""

from collections.abc import Iterator, Sequence

from t2tflow._config.recipe import UserData
from t2tflow._data.readers import places
from t2tflow._data.readers.detection import open_prediction_inputs
from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.suffixes import TABLE_SUFFIXES, format_suffixes
from t2tflow._data.readers.tally import Tally
from t2tflow._storage import Location


class InputReader:
    """An iterable with a text for each line or row of some files, which is empty if it has none.

    A file is a table if its name or `column` says so, since a line with commas in it is still one
    input. `trained_on` is the column that the model was trained on, if that is known. `tally` is
    complete when a pass ends, and `InputError` is raised then if too many rows were malformed.
    """

    def __init__(
        self,
        paths: Sequence[Location],
        column: str | None = None,
        trained_on: str | None = None,
        *,
        keeps_inline_codes: bool = False,
    ) -> None:
        self._paths = paths
        self._options = UserData(
            train_data=list(paths), input_column=column, keeps_inline_codes=keeps_inline_codes
        )
        self._trained_on = trained_on
        self.tally = Tally("input")
        self.column_names: set[str] = set()
        """The columns that were read, of the tables that have several."""

    def __iter__(self) -> Iterator[str]:
        for path, _ in places.iter_text_files(self._paths, []):
            options = self._options
            if not (options.input_column or format_suffixes(path) & TABLE_SUFFIXES):
                options = options.model_copy(update={"separator": "none"})
            inputs = open_prediction_inputs(InputFile(path), options, self._trained_on)
            self.tally.add_table(inputs.table)
            if len(inputs.table.columns) > 1:
                self.column_names.add(inputs.column.name)
            for row in inputs.table.rows():
                inputs.count_row(row, self.tally)
                yield inputs.input_text(row)
        self.tally.check(None)
