"""What `predict` and `serve` may do to their process, where `Predictor` is only a guest."""

import argparse
import os

from t2tflow._inference.engines.base import Threads
from t2tflow._inference.loading import LoadOptions
from t2tflow._spec.cores import core_count


def load_options(arguments: argparse.Namespace) -> LoadOptions:
    count = core_count() if arguments.threads is None else arguments.threads
    return LoadOptions(
        arguments.engine,
        arguments.beam_size,
        Threads(count),
        trust_code=arguments.trust_code,
    )


def prepare_process() -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
