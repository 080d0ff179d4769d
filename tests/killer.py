"""Run a vlwm command under signals at random moments, and again until it finishes. Prints what each signal left.

Usage: python killer.py SIGNAL COUNT FOLDER COMMAND..., where {} in the command stands for a folder of its own.
Torch is imported once, and each attempt is a fork, so that no signal is spent on start-up.
"""

import json
import os
import random
import signal
import sys
import time
from pathlib import Path

import torch
import torch._dynamo  # the optimiser's import

import vlwm
from vlwm import cli
from vlwm.datasets import conversion
from vlwm.training import loop

loop.SECONDS_BETWEEN_SAVES = 0
conversion._PIXELS_PER_PART = 10**5


def start(command, folder):
    folder.mkdir(exist_ok=True)
    if child := os.fork():
        return child
    with (folder.parent / "log").open("a") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    status = cli.main([word.format(folder) for word in command])
    sys.stderr.flush()
    os._exit(status)


def finished_work(folder):
    """Part files, by their time of writing, and a count of saved updates and of outcome rows."""
    parts = {path.name: path.stat().st_mtime_ns for path in folder.glob("*.parts/[0-9]*.h5")}
    count = sum(path.read_text().count("\n") for path in folder.rglob("outcomes.jsonl"))
    for path in folder.rglob("resume.pt"):
        saved = torch.load(path)
        count += 10**4 * ["perception", "dynamics", "guide"].index(saved["stage"]) + saved["update"]
    return {"parts": parts, "count": count, "whole": (folder / "out.h5").exists()}


def main(name, count, root, *command):
    for lazy in vlwm.__all__:
        getattr(vlwm, lazy)
    root, rng, began = Path(root), random.Random(0), time.monotonic()
    assert os.waitpid(start(command, root / "unbroken"), 0)[1] == 0
    seconds, series = time.monotonic() - began, []
    while sum(map(len, series)) < int(count):
        folder, left = root / f"broken-{len(series)}", []
        series.append(left)
        while True:
            child = start(command, folder)
            if sum(map(len, series)) < int(count):
                time.sleep(rng.uniform(0.05, 0.5) * seconds)
                os.kill(child, getattr(signal, name))
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            if status == 0:
                break
            left.append(finished_work(folder) | {"status": status})
    print(json.dumps(series))


if __name__ == "__main__":
    main(*sys.argv[1:])
