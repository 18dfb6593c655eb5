"""Runs the command line as `python -m t2tflow`."""

import sys

from t2tflow._cli import main

sys.exit(main())
