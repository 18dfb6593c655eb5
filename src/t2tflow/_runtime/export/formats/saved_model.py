"""The SavedModel that TF Serving loads."""

import tensorflow.compat.v1 as tf

from t2tflow._config.requests import WriteExport
from t2tflow._runtime.export.graph import ServingGraph, start_up_op


def write(model: ServingGraph, request: WriteExport) -> None:
    with model.session.graph.as_default():
        builder = tf.saved_model.Builder(str(request.export_dir))
        builder.add_meta_graph_and_variables(
            model.session,
            [tf.saved_model.SERVING],
            signature_def_map=model.signatures,
            assets_collection=tf.get_collection(tf.GraphKeys.ASSET_FILEPATHS),
            main_op=start_up_op(),
            clear_devices=True,
            strip_default_attrs=True,
        )
        builder.save()
