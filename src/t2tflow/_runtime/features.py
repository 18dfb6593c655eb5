"""The `tf.Example` features that t2tflow reads, and limits on how much is scored or displayed."""

from collections.abc import Mapping
from typing import Any

LABEL_FEATURE = "image/class/label"
IMAGE_FEATURE = "image/encoded"
# The input's original text or file name, for display. No model reads it.
SHOWN_FEATURE = "t2tflow/shown"
# The digest of an image file. No model reads it.
DIGEST_FEATURE = "t2tflow/digest"
# The reference as a text, where its ids do not give it: a label that the training data lacks, a set
# of labels, or a document. No model reads it.
REFERENCE_FEATURE = "t2tflow/unknown_label"
# The input of an evaluation example with its line breaks, at which a translator splits it.
LINES_FEATURE = "t2tflow/lines"
# Each text feature's ids with markers in the place of spans. The model reads these if they exist.
MARKED_FEATURES = {"inputs": "t2tflow/marked_inputs", "targets": "t2tflow/marked_targets"}

# How many characters of an example are displayed.
MAX_SHOWN_CHARACTERS = 500
# Scoring truncates a longer example, unless the model was trained on such lengths.
MAX_SCORED_TOKENS = 1024


def stored_text(features: Mapping[str, Any], name: str) -> str | None:
    """Return the text of a feature, or None. The feature is not added to an example without it."""
    values = features[name].bytes_list.value if name in features else ()
    return b"".join(values).decode() if values else None
