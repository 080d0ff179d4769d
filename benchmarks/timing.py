"""What both sides of the speed benchmark share. Each side is a script that times one case."""

import json
import sys
import time

import torch


def timed(work, repeats=1, warm_up=None):
    """Seconds for each of `repeats` calls of `work`, once the device is idle."""
    if warm_up:
        warm_up()
    seconds = []
    for _ in range(repeats):
        began = _now()
        work()
        seconds.append(_now() - began)
    return seconds


def _now():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def serve(cases):
    """Run the case that the command line names, and print its measures as the last line."""
    print("\n" + json.dumps(cases[sys.argv[1]](**json.loads(sys.argv[2]))))
