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
import traceback
from pathlib import Path

import torch
import torch._dynamo  # the optimiser's import

import vlwm
from vlwm import cli
from vlwm.datasets import conversion
from vlwm.training import loop

PATIENCE_SECONDS = 200
loop.SECONDS_BETWEEN_SAVES = 0
conversion._PIXELS_PER_PART = 10**5


def start(command, folder):
    folder.mkdir(exist_ok=True)
    if child := os.fork():
        return child
    with (folder.parent / "log").open("a") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    status = 1
    try:
        signal.alarm(PATIENCE_SECONDS)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT, signal.SIGALRM])
        status = cli.main([word.format(folder) for word in command])
    except KeyboardInterrupt:  # just before or after the command
        status = 130
    except BaseException:
        traceback.print_exc()
    finally:
        try:
            sys.stderr.flush()
        finally:
            os._exit(status)


def finished_work(folder):
    """Part files, by their time of writing, and a count of saved updates and of outcome rows."""
    parts = {path.name: path.stat().st_mtime_ns for path in folder.glob("*.parts/[0-9]*.h5")}
    count = sum(path.read_text().count("\n") for path in folder.rglob("outcomes.jsonl"))
    for path in folder.rglob("resume.pt"):
        saved = torch.load(path)
        earlier_stages = {row["stage"] for row in saved["metrics"]} - {saved["stage"]}
        count += 10**4 * len(earlier_stages) + saved["update"]
    return {"parts": parts, "count": count, "whole": (folder / "out.h5").exists()}


def main(name, count, root, *command):
    # A background job inherits an ignored SIGINT. Blocked here, it waits until a fork is ready for it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    for lazy in vlwm.__all__:
        getattr(vlwm, lazy)
    root, rng, began = Path(root), random.Random(0), time.monotonic()
    assert os.waitpid(start(command, root / "unbroken"), 0)[1] == 0
    seconds, series = time.monotonic() - began, []
    while sum(map(len, series)) < int(count):
        assert len(series) < int(count) + 10, "the signals stop nothing"
        folder, left = root / f"broken-{len(series)}", []
        series.append(left)
        while True:
            child = start(command, folder)
            if sum(map(len, series)) < int(count):
                time.sleep(rng.uniform(0.05, 0.5) * seconds)
                os.kill(child, getattr(signal, name))
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            if status == 0:
                seconds *= 1 if left else 0.6  # the first run was slower than the rest, as on a busy machine
                break
            assert status in (130, -signal.SIGKILL), f"an attempt ended with status {status}"
            left.append(finished_work(folder) | {"status": status})
    print(json.dumps(series))


if __name__ == "__main__":
    main(*sys.argv[1:])
