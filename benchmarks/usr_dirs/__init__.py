"""T2T user directories, which benchmarks pass as `--t2t-usr-dir` and never import."""
