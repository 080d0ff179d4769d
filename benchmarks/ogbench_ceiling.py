"""OGBench's goals with true states in place of latents: what the predictor, guide and planner could do with good eyes.

Run: python benchmarks/ogbench_ceiling.py DATA --out RUN [--trials N] [--plain], on data from `collect --policy play`.
A state travels through the package as the bytes of a frame, so training and planning are the package's own.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch

import vlwm
from vlwm.config import TrialConfig
from vlwm.evaluation.official import GOALS, trial_seed
from vlwm.model.stage import Stage
from vlwm.tasks import get_task
from vlwm.tasks.cube import official
from vlwm.tasks.cube.physics import shared_physics
from vlwm.training.run import fit

SIDE, METRE = 16, 12.5
SIZES = {"steps": 1000, "guide_ratio": 4.0, "prior_width": 128, "modes": 4, "lookahead": 2, "reach": 40}
PLAY = {"stray": 1.5, "clock": 4, "chance": 1.3, "caution": 3.0, "rounds": 0}
PLANNERS = {
    "guided": {},
    "one long jump": {"jump": 2},
    "no predictor": {"rounds": 0, "cost": lambda latents, goals, actions: 0 * latents[:, :, 0, 0]},
    "no chance": {"chance": 0.0},
}


def features(layout, states):
    """What a camera could tell: no velocities, and angles by their symmetry. A small cube's angle counts for little."""
    effectors = np.array([shared_physics(layout).effector(state) for state in states])
    poses = layout.cube_poses(states)
    w, x, y, z = np.moveaxis(poses[..., 3:], -1, 0)
    # The cube's three axes, seen from above.
    edges = [
        1 - 2 * (y * y + z * z) + 2j * (x * y + w * z),
        2 * (x * y - w * z) + 1j * (1 - 2 * (x * x + z * z)),
        2 * (x * z + w * y) + 2j * (y * z - w * x),
    ]
    angles = np.hstack([0.3 * np.exp(1j * effectors[:, 3:4] * [2, 4]), 0.075 * sum(edge**4 for edge in edges)])
    places = np.hstack([effectors[:, :3] - (0.425, 0, 0.15), *(poses[..., :3] - (0.425, 0, 0.05)).swapaxes(0, 1)])
    joints = [METRE * states[:, layout.slides], 4 * METRE * states[:, layout.button_heights]]
    return np.hstack(
        [METRE * places, 3 * effectors[:, 4:] - 1, angles.real, angles.imag, 2 * states[:, layout.buttons] - 1, *joints]
    )


def as_frames(values):
    raw = np.ascontiguousarray(values, np.float32).view(np.uint8)
    return raw[:, np.arange(3 * SIDE**2) % raw.shape[1]].reshape(-1, SIDE, SIDE, 3)


class Nothing(Stage):
    name, steps, trained = "nothing", 1, torch.nn.Linear(1, 1)

    def losses(self, update):
        return {"loss": self.trained.weight.sum()}


class States(vlwm.Encoder, name="states"):
    def __init__(self, config):
        super().__init__(config)
        self.bytes = 4 * config.latent_dim

    def stages(self, train, validation, optim):
        """Having a stage makes it frozen."""
        return [Nothing(optim)]

    def forward(self, frames):
        return frames.flatten(1)[:, : self.bytes].clone().view(torch.float32)


def train(data, layout, out, settings):
    seen = features(layout, data.simulated.states)
    frames = np.split(as_frames(seen), data.offsets[1:])
    episodes = {"frames": frames, "actions": [episode.actions for episode in data]}
    shares = {"validation_share": 0.04, "test_share": 0.02}
    return fit(episodes, out, encoder="states", image_size=SIDE, latent_dim=seen.shape[1], **shares, **settings)[0]


def successes(agent, layout, config):
    """In OGBench's own environment, for each episode."""
    env = official.environment(layout, False)
    for episode in range(config.trials * len(GOALS)):
        state, told = env.reset(trial_seed(config, episode), task_id=GOALS[episode % len(GOALS)])
        goal, success = as_frames(features(layout, told["goal"][None]))[0], False
        agent.reset(env.step_limit)
        for _ in range(env.step_limit):
            frame = as_frames(features(layout, state[None]))[0] if agent.needs_frame else None
            state, _, success, *_ = env.step(agent.act(frame, goal).clip(-1, 1))
            if success:
                break
        yield bool(success)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--trials", type=int, default=10, help="of each goal")
    parser.add_argument("--plain", action="store_true", help="without the settings for play data")
    parser.add_argument("--planners", nargs="+", choices=PLANNERS, default=list(PLANNERS))
    options = parser.parse_args()
    data = vlwm.open_dataset(options.data)
    layout = get_task(data.task).layout
    model = train(data, layout, options.out, SIZES | ({} if options.plain else PLAY))
    for name in options.planners:
        agent = vlwm.Agent(model, unfamiliar="act", **PLANNERS[name])
        won = np.reshape(list(successes(agent, layout, TrialConfig(trials=options.trials))), (-1, len(GOALS)))
        row = {"task": data.task, "plain": options.plain, "planner": name, "trials": options.trials}
        print(json.dumps(row | {"successes": won.sum(0).tolist()}), flush=True)


if __name__ == "__main__":
    main()
