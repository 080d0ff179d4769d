"""Copy a run's model into the package, with its large weights in float16.

Usage: python recipes/bundle.py RUN NAME
"""

import sys

from vlwm import checkpoint

run, name = sys.argv[1:]
checkpoint.save(checkpoint.load(run), checkpoint.BUNDLED / name, compact=True)
