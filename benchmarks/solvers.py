"""CEM, MPPI and gradient descent under p1, each with as many iterations as fit in the time of CEM's 100 × 10.

Usage: python benchmarks/solvers.py MODEL OUT [further flags of vlwm eval]
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

import vlwm
from vlwm.cli import main

SEARCHES = {"cem": {"candidates": 100, "elites": 10}, "mppi": {"candidates": 100}, "gradient": {"candidates": 8}}
ITERATIONS, PROBLEMS = 10, 50


def milliseconds(model, solver, iterations):
    """Processor time of one problem in a batch, as in an evaluation: the least of three."""
    agent = vlwm.Agent(model, "p1", solver=solver, iterations=iterations, unfamiliar="act", **SEARCHES[solver])
    frames, times = np.random.default_rng(0).integers(256, size=(2, PROBLEMS, 64, 64, 3), dtype=np.uint8), []
    for _ in range(3):
        began = time.process_time()
        agent.plan(*frames)
        times.append(time.process_time() - began)
    return 1000 * min(times) / PROBLEMS


if __name__ == "__main__":
    model, out, *further = sys.argv[1:]
    usual, rows = {solver: milliseconds(model, solver, ITERATIONS) for solver in SEARCHES}, {}
    for solver, search in SEARCHES.items():
        search = search | {"iterations": max(1, round(ITERATIONS * usual["cem"] / usual[solver]))}
        rows[solver] = search | {"milliseconds": round(milliseconds(model, solver, search["iterations"]), 2)}
        flags = [f"--{name}={value}" for name, value in search.items()]
        if status := main(
            ["eval", model, "--out", out, "--no-controls", "--solver", solver, *flags, "--planner", "p1", *further]
        ):
            sys.exit(status)
    Path(out, "searches.json").write_text(json.dumps(rows, indent=2) + "\n")
