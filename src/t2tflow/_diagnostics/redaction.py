"""Takes the user's examples out of a message that leaves the data and output directories.

Every message that cites the user's data puts it in quotes, with `repr`. That is how it is found.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from t2tflow.errors import T2TFlowError, _message

# An apostrophe inside a word opens no quotation, and a traceback's file names are not data.
_QUOTED = re.compile(
    r"""(?<!\w)(?<!File )b?(?:'(?:[^'\\\n]|\\.)*(?:'|$)|"(?:[^"\\\n]|\\.)*(?:"|$))""", re.MULTILINE
)
# The exceptions of libraries and of the user's own code may cite data in any way.
_FOREIGN_ERROR = re.compile(r"\b(\w*(?:Error|Exception)): .*")
_WHERE_IT_IS_WHOLE = (
    "Text from your data is left out here. `t2tflow status`, `t2tflow preview` or "
    "--share-examples shows it."
)


def without_examples(message: str) -> str:
    """Return `message` with an ellipsis in place of whatever may come from the user's data."""
    return _QUOTED.sub("'…'", _FOREIGN_ERROR.sub(r"\1: …", message))


@contextmanager
def reading_examples() -> Iterator[None]:
    """Mark an error from the block as one that may cite the user's data."""
    try:
        yield
    except T2TFlowError as error:
        error._may_quote_data = True
        raise


@contextmanager
def redacting_errors(*, share_examples: bool) -> Iterator[None]:
    """Keep the user's data out of what Prefect records of an error from the block."""
    try:
        yield
    except T2TFlowError as error:
        redacted = without_examples(_message(error))
        if error._may_quote_data and not share_examples:
            # Prefect also logs the errors that led to this one.
            error.__cause__ = None
            if redacted != _message(error):
                error._redacted = f"{redacted}\n{_WHERE_IT_IS_WHOLE}"
        raise
