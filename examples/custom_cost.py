"""A cost of your own: reach TwoRoom's goal with gentle actions. Run: python examples/custom_cost.py"""

import gymnasium
import numpy as np

import vlwm


class Gentle:
    """The usual cost, and a charge for effort."""

    def __init__(self, model, weight):
        self.usual, self.weight = vlwm.StepsCost(model), weight

    def __call__(self, latents, goals, actions):
        return self.usual(latents, goals, actions) + self.weight * actions.square().mean((2, 3))


def effort(weight):
    """The mean size of the actions in a first plan."""
    env, model = gymnasium.make("vlwm/TwoRoom-v0"), vlwm.load("tworoom")
    goal, frame = (env.reset(options={"state": place})[0] for place in ([180, 120], [50, 150]))
    agent = vlwm.Agent(model, cost=Gentle(model, weight), solver="mppi", rounds=4)
    return np.abs(agent.plan(frame, goal)).mean()


if __name__ == "__main__":
    print(f"Mean action: {effort(0):.2f} without the charge, {effort(100):.2f} with it.")
