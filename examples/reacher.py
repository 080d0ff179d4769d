"""Gymnasium's Reacher, from random torques to a score against random actions: python examples/reacher.py"""

import gymnasium
import numpy as np

import vlwm
from vlwm.report.tables import make_tables, print_tables


class Reacher(gymnasium.Wrapper):
    """The three methods are all that evaluation adds to an environment."""

    def __init__(self):
        above = {"distance": 0.62, "elevation": -90.0, "lookat": np.zeros(3)}
        options = {"width": 128, "height": 128, "default_camera_config": above}
        super().__init__(gymnasium.make("Reacher-v5", render_mode="rgb_array", **options))
        quality = self.unwrapped.model.vis.quality
        quality.shadowsize, quality.offsamples, quality.numslices, quality.numstacks = 0, 0, 8, 4  # quicker to draw

    def save_state(self):
        return self.unwrapped.state_vector()

    def restore_state(self, state):
        self.unwrapped.set_state(state[:4], state[4:])

    def reached(self, state, goal):
        """Both joints are within 0.1 radians of the goal's."""
        return np.all(np.cos(state[:2] - goal[:2]) > np.cos(0.1))


def main(folder="runs/reacher", episodes=1000, preset="cpu", steps=1500, trials=200):
    data = vlwm.collect(Reacher, f"{folder}/data.h5", episodes=episodes, image_size=64)
    # The arm is quick and has momentum: blocks are short, and the planner sees three frames to tell its velocity.
    search = {"horizon": 3, "replan_every": 1, "context": 3}
    vlwm.train(data, folder, preset, encoder="parts", steps=steps, frameskip=1, history=3, guide_ratio=0.0, **search)
    return vlwm.evaluate(folder, task=Reacher, offsets=[25], trials=trials, unsolved=True)


if __name__ == "__main__":
    print_tables(make_tables(main()))
