"""Plans judged without a simulator: toward a later frame of a held-out episode, against the recorded actions."""

import os
from dataclasses import asdict, replace
from typing import Unpack

import numpy as np
import torch

from vlwm.config import keywords
from vlwm.config.measuring import ScoreConfig
from vlwm.datasets.opening import DataLike
from vlwm.errors import require
from vlwm.evaluation.subject import Subject
from vlwm.model.observation import Observation
from vlwm.model.world_model import ModelLike
from vlwm.planning.agent import Agent
from vlwm.planning.sight import checked_images
from vlwm.runs import records
from vlwm.runs.records import Grade, Score
from vlwm.runtime.threads import on_free_cores

PLAN, STILL, WRONG_GOAL, WRONG_PICTURE = "the plan", "holding still", "with a wrong goal", "with a wrong picture"
BASELINES = (STILL, "constant velocity", "the nearest episode")
LIMITS = (
    "An offline score cannot prove that a robot reaches its goal: errors build up in a closed loop, and a plan may "
    "differ from the recording and still be right."
)
_BATCH, _NEIGHBOURS, _THUMBNAIL, _RESAMPLES = 64, 4000, 16, 1000
_NOTICEABLE = 1.05


@on_free_cores()
def score(
    model: ModelLike,
    data: DataLike | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    **settings: Unpack[keywords.Scoring],
) -> Score:
    """Compare plans with the recorded actions, beside baselines that learn nothing. A row is added to `out`."""
    keywords.check(settings, keywords.Scoring)
    subject = Subject.open(model, data, settings)
    result = measure(subject, ScoreConfig.of(settings))
    if out:
        subject.save(out, records.SCORES, [asdict(result)])
    return result


def measure(subject: Subject, config: ScoreConfig) -> Score:
    model, data = subject.model, subject.dataset
    steps = int(min(config.steps, data.lengths[subject.tested].max() - 4))
    rows = subject.rows(subject.tested, 2 * config.stretches, max(steps, 1))
    rows = rows[rows - data.offsets[data.episode_of(rows)] >= 2]  # a velocity needs two earlier actions
    rows = np.sort(np.random.default_rng(0).permutation(rows)[: config.stretches])
    require(steps >= 1 and len(rows) >= 2, f"The held-out episodes of {data.name} are too short to score plans on.")
    plans, unfamiliar = _plans(subject, rows, steps)
    angles = model.habits.angles
    actions = angles.unwrapped(torch.from_numpy(data.actions).to(model.device)).cpu().numpy()
    plans = {
        name: angles.unwrapped(torch.from_numpy(plan).to(model.device)).cpu().numpy() for name, plan in plans.items()
    }
    plans |= _baselines(subject, actions, rows, steps)
    horizons, truth = sorted({min(steps, h) for h in (1, 5, 10, steps)}), actions[rows[:, None] + np.arange(steps)]
    # (N, horizons, A) mean squared errors
    squares = {
        name: np.stack([np.square(plan - truth)[:, :h].mean(1) for h in horizons], 1) for name, plan in plans.items()
    }
    # Where a plan ends, whatever its pace: its last absolute action, or all its relative ones together.
    absolute = model.habits.absolute.cpu().numpy()
    ends = {
        name: np.where(absolute, (plan - truth)[:, -1], (plan - truth).mean(1)) ** 2 for name, plan in plans.items()
    }
    with_ends = {name: np.append(values, ends[name][:, None], 1) for name, values in squares.items()}
    groups = np.unique(subject.origins(rows), return_inverse=True)[1]
    picks = np.random.default_rng(0).multinomial(
        groups.max() + 1, np.full(groups.max() + 1, 1 / (groups.max() + 1)), _RESAMPLES
    )
    weights, variances = np.vstack([np.ones_like(picks[0]), picks])[:, groups], model.action_std.square().cpu().numpy()
    # (1 + resamples, horizons + 1): joints count in deviations of their own, since their units may differ.
    pooled = {name: np.sqrt(weights @ (values / variances).mean(2)) + 1e-12 for name, values in with_ends.items()}
    shares = {name: _with_interval(values / pooled[STILL]) for name, values in pooled.items()}
    grade, verdict = _verdict(pooled, steps)
    changes = (
        np.abs(np.diff(plans[PLAN], axis=1)).max((0, 1), initial=0) / model.habits.step.clamp(min=1e-12).cpu().numpy()
    )
    return Score(
        grade=grade,
        verdict=verdict,
        split=subject.split,
        episodes=int(groups.max() + 1),
        stretches=len(rows),
        horizons=horizons,
        joints=list(data.action_names or (f"action {i}" for i in range(model.action_dim))),
        errors={name: np.sqrt(values.mean(0)).tolist() for name, values in squares.items()},
        shares=shares,
        largest_step=float(changes.max()),
        unfamiliar=unfamiliar,
    )


def _plans(subject: Subject, rows: np.ndarray, steps: int) -> tuple[dict[str, np.ndarray], float]:
    """The agent's, and those that it makes from another stretch's goal or picture. Also the share it would refuse."""
    agent, order = Agent(subject.model, unfamiliar="act"), np.random.default_rng(0).permutation(len(rows))
    plans = {
        name: np.empty((len(rows), steps, subject.model.action_dim), np.float32)
        for name in (PLAN, WRONG_GOAL, WRONG_PICTURE)
    }
    # Frames are read once, at the model's size, so their shape is checked here and not by the agent.
    checked_images(subject.model, subject.observe(rows[:1]))
    agent.planner.model.robot = replace(subject.model.robot, aspects=())
    seen, familiar = subject.observe(np.append(rows, rows + steps), subject.size), 0
    for part in np.array_split(order, -(-len(rows) // _BATCH)):
        now, goal = seen[part], seen[part + len(rows)].frames
        other_now, other_goal = ({k: v.roll(1, 0) for k, v in frames.items()} for frames in (now.frames, goal))
        for name, asked in {
            WRONG_GOAL: (now, other_goal),
            WRONG_PICTURE: (Observation(other_now, now.state), goal),
            PLAN: (now, goal),
        }.items():
            agent.reset()
            plans[name][part] = agent.plan(*asked, steps=steps)
        assert agent.status
        familiar += agent.status.familiar.sum()
    return plans, float(1 - familiar / len(rows))


def _baselines(subject: Subject, actions: np.ndarray, rows: np.ndarray, steps: int) -> dict[str, np.ndarray]:
    data, habits = subject.dataset, subject.model.habits
    absolute, follows = habits.absolute.cpu().numpy(), habits.follows.cpu().numpy()

    def still(rows: np.ndarray) -> np.ndarray:
        held = actions[np.maximum(rows - 1, data.offsets[data.episode_of(rows)])]
        if data.state is not None:
            joints = habits.angles.unwrapped(torch.from_numpy(data.state[rows][:, follows]).to(habits.step))
            held = np.where(follows >= 0, joints.cpu().numpy(), held)
        return (held * absolute)[:, None]

    last, ahead = actions[rows - 1, None], np.arange(steps)
    velocity = last + absolute * (last - actions[rows - 2, None]) * (ahead[:, None] + 1)
    nearest = _nearest(subject, rows, steps)
    # Its motion is copied from where the robot is now.
    copied = actions[nearest[:, None] + ahead] + still(rows) - still(nearest)
    return dict(zip(BASELINES, (still(rows), velocity, copied), strict=True))


def _nearest(subject: Subject, rows: np.ndarray, steps: int) -> np.ndarray:
    """For each stretch, the row of another episode whose frames, goal and state are most like its own."""
    known = subject.rows(subject.fitted, _NEIGHBOURS, steps)
    require(len(known), f"{subject.dataset.name} has no other episode of {steps} steps to compare with.")
    starts = np.append(known, rows)
    seen = subject.observe(np.append(starts, starts + steps), _THUMBNAIL)
    parts = [torch.cat(frames.flatten(1).float().chunk(2), 1) for frames in seen.frames.values()]
    parts += [] if seen.state is None else [seen.state[: len(starts)]]
    features = torch.cat([(part - part.mean(0)) / (part.var(0).sum().sqrt() + 1e-9) for part in parts], 1)
    return known[torch.cdist(features[len(known) :], features[: len(known)]).argmin(1).numpy()]


def _with_interval(draws: np.ndarray) -> list[list[float]]:
    return np.vstack([draws[0], np.quantile(draws[1:], [0.025, 0.975], axis=0)]).T.tolist()


def _verdict(pooled: dict[str, np.ndarray], steps: int) -> tuple[Grade, str]:
    errors = {name: values[:, -1] for name, values in pooled.items()}
    rival, plan = min(BASELINES, key=lambda name: errors[name][0]), errors[PLAN]
    path = pooled[PLAN][0, -2] / pooled[STILL][0, -2]
    facts = f"After {steps} steps they end {plan[0] / errors[STILL][0]:.2f} times as far off as holding still"
    facts += f", and {plan[0] / errors[rival][0]:.2f} times as far as {rival}" * (rival != STILL)
    facts += f"; step by step, their error is {path:.2f} times holding still's."
    if plan[0] >= errors[STILL][0]:
        return "bad", f"The plans are no better than holding still; do not run them on a robot. {facts}"
    doubts = {
        f"they are not clearly better than {rival}": np.quantile(plan[1:] / errors[rival][1:], 0.975) >= 1,
        "they take another path or pace than the recordings": path >= 1,
        "a wrong goal hardly changes them": errors[WRONG_GOAL][0] < _NOTICEABLE * plan[0],
        "a wrong picture hardly changes them": errors[WRONG_PICTURE][0] < _NOTICEABLE * plan[0],
    }
    if found := [doubt for doubt, holds in doubts.items() if holds]:
        return "doubtful", f"The plans are doubtful: {', and '.join(found)}. {facts}"
    return "good", f"The plans beat every baseline, and depend on both the picture and the goal. {facts}"
