"""Tests for redacting user data from messages before Prefect, MLflow or a pod's log gets them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2tflow._diagnostics.redaction import errors_may_quote_data, redact_errors, redact_examples
from t2tflow._records.sharing import shareable_file
from t2tflow.errors import InputError


@given(st.lists(st.text("ab '\"\\\n"), min_size=2, max_size=2))
def test_quoted_text_is_redacted_and_the_rest_is_kept(texts):
    message = "The file's row 3 has {!r}, and the parent's has {!r}. Give --sheet."
    assert redact_examples(message.format(*texts)) == message.format("…", "…")


@pytest.mark.parametrize(
    ("message", "shared"),
    [
        ("It has 'a text that was cut sho", "It has '…'"),
        ("Its labels are ['a', b'b'].", "Its labels are ['…', '…']."),
        ('  File "/a/b.py", line 3, in f', '  File "/a/b.py", line 3, in f'),
        ("train: master-0 failed: KeyError: Ann Lee", "train: master-0 failed: KeyError: …"),
    ],
)
def test_redaction_handles_truncated_quotes_lists_and_tracebacks(message, shared):
    assert redact_examples(message) == shared


def test_only_data_errors_are_redacted_and_the_cause_attribute_is_kept():
    with (
        pytest.raises(InputError) as raised,
        redact_errors(share_examples=False),
        errors_may_quote_data(),
    ):
        raise InputError("Row 3 has 'secret'.", "Mend it.") from ValueError("secret")
    error = raised.value
    assert "secret" in error.cause and "secret" not in f"{error} {error!r} {error.__cause__}"
    with pytest.raises(InputError, match="'typo'"), redact_errors(share_examples=False):
        raise InputError("There is no model 'typo'.")


def test_a_report_that_does_not_mark_its_examples_is_not_shared():
    assert shareable_file("report.html", "<td>an example</td>") is None
