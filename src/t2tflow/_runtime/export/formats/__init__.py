"""The parts of an export.

To add a format, write a module here with a `write` function, and list that function in `FORMATS`.
"""

from t2tflow._runtime.export.formats import ctranslate2, manifest, saved_model, scoring_graph

# The writers run in this order. The first one creates the export's directory.
FORMATS = (
    saved_model.write,
    manifest.write,
    scoring_graph.write,
    ctranslate2.write,
)
