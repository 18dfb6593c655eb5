"""Removes user data from messages that leave the data and output directories.

Every message that cites user data quotes it with `repr`, so redaction removes all quoted text.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from t2tflow.errors import T2TFlowError, _full_message

# An apostrophe inside a word opens no quotation, and a traceback's file names are not data.
_QUOTED = re.compile(
    r"""(?<!\w)(?<!File )b?(?:'(?:[^'\\\n]|\\.)*(?:'|$)|"(?:[^"\\\n]|\\.)*(?:"|$))""", re.MULTILINE
)
# The exceptions of libraries and of the user's own code may cite data in any way.
_THIRD_PARTY_ERROR = re.compile(r"\b(\w*(?:Error|Exception)): .*")
_REDACTION_NOTE = (
    "Text from your data is left out here. `t2tflow status`, `t2tflow preview` or "
    "--share-examples shows it."
)


def redact_examples(message: str) -> str:
    """Return `message` with an ellipsis in place of whatever may come from the user's data."""
    return _QUOTED.sub("'…'", _THIRD_PARTY_ERROR.sub(r"\1: …", message))


@contextmanager
def errors_may_quote_data() -> Iterator[None]:
    """Mark any t2tflow error from the block as one that may cite user data and need redaction."""
    try:
        yield
    except T2TFlowError as error:
        error._may_quote_data = True
        raise


@contextmanager
def redact_errors(*, share_examples: bool) -> Iterator[None]:
    """Keep user data out of what Prefect records about an error from the block.

    Only errors that `errors_may_quote_data` has marked are redacted, and none if `share_examples`
    is set.
    """
    try:
        yield
    except T2TFlowError as error:
        redacted = redact_examples(_full_message(error))
        if error._may_quote_data and not share_examples:
            # Prefect also logs the errors that led to this one.
            error.__cause__ = None
            if redacted != _full_message(error):
                error._redacted = f"{redacted}\n{_REDACTION_NOTE}"
        raise
