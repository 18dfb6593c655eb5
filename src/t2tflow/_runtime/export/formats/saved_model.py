"""Writes the SavedModel that TF Serving loads."""

import tensorflow.compat.v1 as tf

from t2tflow._config.requests import WriteExport
from t2tflow._runtime.export.graph import ServingGraph, make_init_op


def write(graph: ServingGraph, request: WriteExport) -> None:
    """Create the export's directory, and save the graph, its variables and its signatures there."""
    with graph.session.graph.as_default():
        builder = tf.saved_model.Builder(str(request.export_dir))
        builder.add_meta_graph_and_variables(
            graph.session,
            [tf.saved_model.SERVING],
            signature_def_map=graph.signatures,
            assets_collection=tf.get_collection(tf.GraphKeys.ASSET_FILEPATHS),
            main_op=make_init_op(),
            clear_devices=True,
            strip_default_attrs=True,
        )
        builder.save()
