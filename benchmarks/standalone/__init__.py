"""Scripts that benchmarks start in a separate process, often under another interpreter.

They import nothing from the `benchmarks` package, which that interpreter may be unable to load.
"""
