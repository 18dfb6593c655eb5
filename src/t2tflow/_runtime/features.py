"""The `tf.Example` features that t2tflow reads, and limits on how much is scored or displayed."""

LABEL_FEATURE = "image/class/label"
IMAGE_FEATURE = "image/encoded"
# The input's original text or file name, for display. No model reads it.
SHOWN_FEATURE = "t2tflow/shown"
# The digest of an image file. No model reads it.
DIGEST_FEATURE = "t2tflow/digest"
# The label of an evaluation example whose class is not in the training data, and so has no id.
UNKNOWN_LABEL_FEATURE = "t2tflow/unknown_label"

# How many characters of an example are displayed.
MAX_SHOWN_CHARACTERS = 500
# Scoring truncates a longer example, unless the model was trained on such lengths.
MAX_SCORED_TOKENS = 1024
