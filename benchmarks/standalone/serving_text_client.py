"""Calls an export's `serving_text` with TensorFlow alone, on batches of texts in JSON."""

import json
import sys

import tensorflow as tf

model = tf.saved_model.load(sys.argv[1])
signature = model.signatures["serving_text"]
predictions = [
    signature(text=tf.constant(batch, tf.string))["text"] for batch in json.load(sys.stdin)
]
assert not {"t2tflow", "tensor2tensor"} & sys.modules.keys()
json.dump([[text.decode() for text in batch.numpy()] for batch in predictions], sys.stdout)
