"""A run on a real robot's recordings: the error of some joints, the limits, what the agent refuses, and its export.

Usage: python benchmarks/recordings.py RUN OUT.json --joints FIRST LAST --elsewhere DATA ...
`--elsewhere` names datasets of other scenes.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
import torch
from PIL import Image

import vlwm
from vlwm.evaluation.scoring import BASELINES, PLAN, WRONG_GOAL, WRONG_PICTURE
from vlwm.evaluation.subject import Subject
from vlwm.runs.run import Run
from vlwm.runtime.files import write_json

STEPS, FRAMES = 25, 500


def errors(run, joints):
    score = vlwm.score(run, stretches=1000)
    rms = {
        name: {
            h: float(np.sqrt(np.square(score.errors[name][score.horizons.index(h)][joints]).mean())) for h in (5, STEPS)
        }
        for name in (PLAN, *BASELINES, WRONG_GOAL, WRONG_PICTURE)
    }
    return {"episodes": score.episodes, "stretches": score.stretches, "rms": rms, "verdict": score.verdict}


def strange_frames(frames, elsewhere):
    rng, (count, height, width, _) = np.random.default_rng(0), frames.shape
    glow = rng.uniform(0, 60, (count, 1, 1, 3)) * np.linspace(0.7, 1, width)[:, None]
    others = [
        other.frames(other.offsets[: count // len(elsewhere)]).numpy() for other in map(vlwm.open_dataset, elsewhere)
    ]
    return {
        "covered lens": (glow + rng.normal(0, 2, frames.shape)).clip(0, 255).astype(np.uint8),
        "noise": rng.integers(256, size=frames.shape, dtype=np.uint8),
        "another scene": np.stack(
            [Image.fromarray(frame).resize((width, height)) for part in others for frame in part]
        ),
        "upside down": frames[:, ::-1, ::-1],
    }


def safety(run, elsewhere):
    model, data = vlwm.load(run), Run.at(run).dataset({})
    subject = Subject.of(model, data, "test")
    rows = subject.rows(subject.tested, FRAMES, STEPS)
    frames, goals, state = data.frames(rows).numpy(), data.frames(rows + STEPS).numpy(), data.state[rows]
    agent, refused = vlwm.Agent(model, unfamiliar="act"), {}
    for name, shown in {**strange_frames(frames, elsewhere), "held-out frames": frames}.items():
        agent.reset()
        plans = agent.plan(shown, goals[: len(shown)], state[: len(shown)], STEPS)
        refused[name] = [int((~agent.status.familiar).sum()), len(shown)]
    low, high, step = (limit.numpy() for limit in (model.action_low, model.action_high, model.habits.step))
    changes = np.abs(np.diff(plans, axis=1, prepend=state.clip(low, high)[:, None]))
    past = ((plans < low) | (plans > high) | (changes > step)).any((1, 2))
    return {"plans past a limit": [int(past.sum()), len(plans)], "refused": refused} | exported(
        model, frames, goals, state
    )


def exported(model, frames, goals, state):
    """How far the ONNX file's actions are from torch's, on the same noise."""
    with TemporaryDirectory() as folder:
        session = onnxruntime.InferenceSession(vlwm.export(model, f"{folder}/a.onnx", unfamiliar="act"))
    agent = vlwm.Agent(model, precision="float32", unfamiliar="act")
    wanted = agent.plan(frames, goals, state)  # a batch, so in plain torch
    noise = torch.randn(agent.planner.noise_shape, generator=torch.Generator().manual_seed(agent.seed)).numpy()
    fixed = {"noise": noise, "last_action": np.full(model.action_dim, np.nan, np.float32), "steps_left": np.array(0)}
    inputs = ({"frame": f, "goal": g, "state": s, **fixed} for f, g, s in zip(frames, goals, state, strict=True))
    found = np.stack([session.run(["actions"], each)[0][: model.frameskip] for each in inputs])
    gaps = np.abs(found - wanted).max((1, 2))
    return {"onnx": {"within 1e-4": [int((gaps <= 1e-4).sum()), len(gaps)], "largest difference": float(gaps.max())}}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run"), parser.add_argument("out", type=Path)
    parser.add_argument("--joints", type=int, nargs=2, required=True)
    parser.add_argument("--elsewhere", nargs="+", required=True)
    options = parser.parse_args()
    first, last = options.joints
    write_json(options.out, errors(options.run, slice(first, last + 1)) | safety(options.run, options.elsewhere))
    print(options.out.read_text())
