"""Cases of the speed benchmark that run under this version and under release 0.2.0 alike."""

from dataclasses import replace

import numpy as np
from timing import serve, timed

import vlwm


def camera_model():
    """The bundled PushT model, as if its camera had been 4:3. The encoder sees the same picture."""
    model = vlwm.load("pusht")
    if hasattr(model, "robot"):
        model.robot = replace(model.robot, aspects=((4 / 3,),))
    return model


def lone_plan(frames, plans):
    """As a robot asks: default settings, one goal, and a new frame each time."""
    *frames, goal = np.load(frames)
    agent, rng = vlwm.Agent(camera_model()), np.random.default_rng(0)
    first, *seconds = timed(lambda: agent.plan(frames[rng.integers(len(frames))], goal), plans + 1)
    return {"seconds": {"": seconds, "the first": [first]}, "units": 1}


if __name__ == "__main__":
    serve(globals())
