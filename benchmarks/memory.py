"""Resident memory over a long training and over many replans, each in a fresh process. Writes results/memory.json.

Usage: python benchmarks/memory.py
"""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import torch

import vlwm
from vlwm.tasks import get_task
from vlwm.training.optimiser import Optimiser

CACHE_GB, SIZE, UPDATES, REPLANS = 0.1, 64, 800, 1000
MOST_GROWTH_MB = 25
FORMATS = ("data.h5", "data.npz")


def resident_mb():
    return round(psutil.Process().memory_info().rss / 1e6)


def at_tenths(values):
    return values[len(values) // 10 - 1 :: len(values) // 10]


def make_data(folder):
    data = vlwm.open_dataset(vlwm.collect("tworoom", f"{folder}/data.h5", episodes=900, image_size=SIZE))
    frames = data.frames(np.arange(len(data.actions))).numpy()
    np.savez(f"{folder}/data.npz", frames=frames, action=data.actions, ep_len=data.lengths)
    return frames.nbytes / 1e9 / CACHE_GB


def train(folder, name):
    """A tiny encoder that learns, so that frames are read at every update: 2.4 times the dataset in all."""
    sizes, step = [], Optimiser.step
    Optimiser.step = lambda *arguments: (step(*arguments), sizes.append(resident_mb()))
    settings = {"encoder": "conv", "image_size": SIZE, "steps": UPDATES, "batch_size": 42, "guide_ratio": 0.0}
    settings["curriculum"] = False  # each of its stages takes a longer window, and so more memory, whatever the data
    vlwm.train(f"{folder}/{name}", f"{folder}/run-{name}", "smoke", cache_gb=CACHE_GB, device="cpu", **settings)
    return at_tenths(sizes)


def replan(planner):
    task, rng, sizes = get_task("pusht"), np.random.default_rng(0), []
    search = {} if planner == "guided" else {"candidates": 100, "elites": 10, "iterations": 3}
    agent = vlwm.Agent(vlwm.load("pusht"), planner, **search)
    for i in range(REPLANS):
        frame, fresh = task.render(torch.from_numpy(np.stack([task.initial_state(rng) for _ in range(2)])), 224).numpy()
        if i % 50 == 0:
            goal = fresh
        agent.plan(frame, goal)
        sizes.append(resident_mb())
    return at_tenths(sizes)


def fresh_process(*call):
    return json.loads(subprocess.check_output([sys.executable, __file__, *call], stderr=subprocess.DEVNULL))


def main():
    with TemporaryDirectory() as folder:
        times_the_cache = fresh_process("make_data", folder)
        cases = {f"train on {name}": fresh_process("train", folder, name) for name in FORMATS}
    cases |= {f"{REPLANS} replans, {planner}": fresh_process("replan", planner) for planner in ("guided", "p3")}
    results = {"dataset_over_cache": round(times_the_cache, 1), "resident_mb_at_each_tenth": cases}
    print(json.dumps(results))
    (Path(__file__).parent.parent / "results/memory.json").write_text(json.dumps(results) + "\n")
    if grown := [name for name, sizes in cases.items() if max(sizes[5:]) - max(sizes[:5]) > MOST_GROWTH_MB]:
        sys.exit(f"Memory grew in the second half of: {', '.join(grown)}")


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:]))) if sys.argv[1:] else main()
