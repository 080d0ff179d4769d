"""Run the bundled models in stable-worldmodel's own environments, on its 224 px frames and success rules.

Run it with the peer's Python: python benchmarks/transfer.py TASK [--data DATA] [--trials N]
The same trials also run in vlwm's simulator, for comparison. A JSON row is printed for each offset.
"""

import argparse
import json

import gymnasium
import numpy as np
from peer import ENVIRONMENTS

import vlwm
from vlwm.config import TrialConfig
from vlwm.evaluation.pairing import open_pair
from vlwm.evaluation.rollouts import agent_policy, run_policy
from vlwm.evaluation.trials import draw_trials, eligible_episodes
from vlwm.report.statistics import wilson
from vlwm.tasks import get_task

BUDGET = 50


def restore(task, env, state, goal):
    if task == "cube":
        env.set_state(state[:21], state[21:])
        env.set_target_pos(0, goal[14:17], goal[17:21])
    else:
        env._set_state(state)
        env._set_goal_state(goal)


def succeeds(task, env, agent, start, goal):
    env.reset(seed=0)
    restore(task, env, goal, goal)
    goal_frame = env.render().copy()
    env.reset(seed=0)
    restore(task, env, start, goal)
    agent.reset(BUDGET)
    return any(env.step(agent.act(env.render() if agent.needs_frame else None, goal_frame))[2] for _ in range(BUDGET))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task")
    parser.add_argument("--data")
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--offsets", type=int, nargs="+", default=[25, 100])
    options = parser.parse_args()
    name, settings = ENVIRONMENTS[options.task]
    env = gymnasium.make(name, render_mode="rgb_array", **settings).unwrapped
    config = TrialConfig(trials=options.trials, unsolved=options.task == "cube")
    model, data = open_pair(options.task, options.data, {"device": "cpu"}, config)
    task, agent = get_task(options.task), vlwm.Agent(model)
    for offset in options.offsets:
        trials = draw_trials(data, task, eligible_episodes(data, model.provenance, "test"), offset, config)
        paths = run_policy(task, trials, agent_policy(agent, task, trials, BUDGET), BUDGET)
        ours = np.any([task.reached(states, trials.goals) for states in paths.swapaxes(0, 1)[1:]], 0)
        theirs = sum(succeeds(task.name, env, agent, *pair) for pair in zip(trials.starts, trials.goals, strict=True))
        interval = [round(100 * bound) for bound in wilson(theirs, len(ours))]
        row = {"task": task.name, "offset": offset, "trials": len(ours), "in_vlwm": int(ours.sum())}
        print(json.dumps(row | {"in_peer": theirs, "peer_interval": interval}), flush=True)


if __name__ == "__main__":
    main()
