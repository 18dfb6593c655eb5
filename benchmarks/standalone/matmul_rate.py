"""Prints the FLOP/s of the fastest of 12 large matrix products, in `torch` or `tensorflow`."""

import importlib
import sys
import timeit

import numpy as np

MATRIX_SIZE = 2048

if __name__ == "__main__":
    library = importlib.import_module(sys.argv[1])
    as_tensor = library.from_numpy if sys.argv[1] == "torch" else library.constant
    matrix = as_tensor(np.random.default_rng(0).random((MATRIX_SIZE, MATRIX_SIZE), np.float32))
    print(2 * MATRIX_SIZE**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=12)))
