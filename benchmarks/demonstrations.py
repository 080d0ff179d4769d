"""PushT from the human demonstrations alone, as they were published: absolute targets, and pixels only.

Usage: python benchmarks/demonstrations.py DEMOS FOLDER    trains in FOLDER, and adds closed-loop outcomes to it
"""

import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

import vlwm
from vlwm.evaluation import run
from vlwm.evaluation.fidelity import check_replay
from vlwm.evaluation.rollouts import run_policy
from vlwm.report.tables import make_tables, print_tables
from vlwm.tasks.pusht.physics import ACTION_SCALE
from vlwm.tasks.pusht.recordings import read_recordings


def published(demos, folder):
    """Each demonstration once, without noise. Its states serve only to restore and judge trials."""
    count = len(read_recordings(Path(demos)))
    data = vlwm.open_dataset(vlwm.collect("pusht", f"{folder}/demos.h5", demos=demos, episodes=count, image_size=96))
    return replace(data, actions=data.simulated.states[:, :2] + ACTION_SCALE * data.actions)


def with_absolute_targets(task, trials, policy, budget):
    """The simulator as Diffusion Policy has it, where an action is the pusher's target."""

    def relative(step, states):
        return np.float32((policy(step, states) - states[:, :2]) / ACTION_SCALE)

    return run_policy(task, trials, relative, budget)


def check_relative(data, task, episodes):
    check_replay(replace(data, actions=(data.actions - data.simulated.states[:, :2]) / ACTION_SCALE), task, episodes)


def closed_loop(model, data, out, **settings):
    with patch.object(run, "run_policy", with_absolute_targets), patch.object(run, "check_replay", check_relative):
        return vlwm.evaluate(model, data, out=out, offsets=[25, 50], trials=300, controls=False, **settings)


if __name__ == "__main__":
    demos, folder = sys.argv[1:]
    data = published(demos, folder)
    model = vlwm.train(data, folder)
    print_tables(make_tables(closed_loop(model, data, folder, planners=["guided", "nothing", "replay"])))
