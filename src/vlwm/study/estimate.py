"""How long the rest of a study will take, from brief timings of its real work on this machine."""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch

from vlwm.collection import demonstrate
from vlwm.config import Hardware, RunConfig
from vlwm.datasets import from_trajectories
from vlwm.devices import resolve_device, resolve_dtype
from vlwm.model.world_model import WorldModel
from vlwm.planning.agent import Agent
from vlwm.study.design import Run, Step
from vlwm.tasks import get_task
from vlwm.tasks.base import REFERENCE_SIZE
from vlwm.training.loop import Trainer
from vlwm.training.optimiser import Optimiser
from vlwm.training.run import prepare

_SAMPLE_EPISODES = 4
_MOST_PIXELS_ON_CPU = 1 << 21  # a larger batch is timed in part
_ANALYSED_FRAMES = {"probe": 12_500, "drift": 4_200, "imagine": 6_000}
_DECODER_UPDATES_PER_GUIDE_UPDATE = 1  # the two take about as long


@dataclass(frozen=True)
class _Costs:
    """Seconds for a unit of each kind of work, on one task."""

    rows_per_episode: float
    episode: float
    simulator_step: float
    drawn_frame: float
    encoded_frame: float
    update: float
    guide_update: float
    solve: dict[str, float]


def describe_work(runs: Sequence[Run], folder: Path, hardware: Hardware, workers: int) -> str:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as in a worker
    try:
        with torch.random.fork_rng([]):
            typical = {run.task: run.config for run in reversed(runs) if run.variant != "backbone"}
            costs = {run.task: _measure(run.task, typical.get(run.task, run.config), hardware) for run in runs}
    finally:
        torch.set_num_threads(threads)
    seconds = dict.fromkeys(costs, 0.0)
    for task, episodes in {e.name: (run.task, e) for run in runs for e in run.data}.values():
        if not episodes.path(folder).exists():
            cost, stored = costs[task], episodes.settings["frames"] != "none"
            drawing = stored * cost.rows_per_episode / 5 * cost.drawn_frame
            seconds[task] += episodes.settings["episodes"] * (cost.episode + drawing)
    by_run = [sum(_step_seconds(step, run, costs[run.task]) for step in run.steps) for run in runs]
    for run, own in zip(runs, by_run, strict=True):
        seconds[run.task] += own
    at_once = workers if resolve_device(hardware.device).type == "cpu" else 1
    wall = max(sum(seconds.values()) / at_once, *by_run)
    trainings = sum(run.steps[0].kind == "train" for run in runs)
    shares = ", ".join(f"{task} {share / sum(seconds.values()):.0%}" for task, share in seconds.items())
    return (
        f"Left to do: {trainings} trainings and {sum(len(run.steps) for run in runs) - trainings} measurements. "
        f"That will take about {_duration(wall)} with {workers} workers ({shares})."
    )


def _step_seconds(step: Step, run: Run, costs: _Costs) -> float:
    config, frame = run.config, costs.drawn_frame + costs.encoded_frame
    if step.kind == "train":
        rows = sum(episodes.settings["episodes"] for episodes in run.data) * costs.rows_per_episode
        frames = rows if run.data[0].settings["frames"] == "none" else rows / config.model.frameskip
        updates = config.optim.steps or config.optim.epochs * frames / config.optim.batch_size
        guide = config.guide.guide_ratio * updates * costs.guide_update + frames * costs.encoded_frame
        return updates * costs.update + guide * bool(config.guide.guide_ratio)
    if step.kind != "evaluate":
        decoding = step.options.get("decoder_steps", 0) * costs.guide_update / _DECODER_UPDATES_PER_GUIDE_UPDATE
        return _ANALYSED_FRAMES[step.kind] * frame + decoding
    name, search = step.search()
    budget, blocks = step.options["budget"], search.get("horizon", config.plan.horizon)
    trial = budget * costs.simulator_step
    if name == "guided":
        trial += budget / config.model.frameskip * (costs.solve["guided"] + frame)
    elif name[0] == "p":
        solves = math.ceil(budget / (blocks * config.model.frameskip))
        trial += solves * (costs.solve["p1"] * blocks / config.plan.horizon + frame)
    return trial * step.options["trials"] * len(step.options["offsets"])


@cache
def _measure(name: str, config: RunConfig, hardware: Hardware) -> _Costs:
    task, device, size = get_task(name), resolve_device(hardware.device), config.model.image_size
    demonstrator, count = task.demonstrator(), max(_SAMPLE_EPISODES, task.episodes_per_batch)
    trajectories = demonstrate(demonstrator, range(count), 0)
    data = from_trajectories(name, trajectories, REFERENCE_SIZE)
    states = trajectories[0].states[:16]
    frames = task.render(torch.from_numpy(states), size)
    if name == "cube":  # its training frames come from a file, not from the renderer
        assert data.simulated
        data.simulated = type(data.simulated)(name, data.simulated.states, lambda s, _: frames[[0] * len(s)].to(device))
    batch = config.optim.batch_size
    if device.type == "cpu":
        batch = max(2, min(batch, _MOST_PIXELS_ON_CPU // (size**2 * config.data.segment_frames)))
    encoder = "conv" if config.model.encoder == "backbone" else config.model.encoder
    sample = config.updated(method="vlwm", max_jump=5, encoder=encoder, batch_size=batch, curriculum=False)
    model, stages = prepare([data], sample.updated(steps=100, guide_ratio=1.0), device, hardware.updated(compile=False))
    trainer, numbers = Trainer(model, Path(), resolve_dtype(hardware.precision, device)), itertools.count(1)
    stages[-1].latents.table = torch.zeros(len(data.actions), config.model.latent_dim, device=device)  # type: ignore[attr-defined]
    updates = []
    for stage in stages[-2:]:
        update = trainer.updater(stage, Optimiser(stage.trained, stage.optim, trainer.dtype))
        updates.append(_seconds(lambda update=update: update(next(numbers))["loss"].item()))  # type: ignore[misc]
    simulation, actions = task.restore(states), np.zeros((len(states), task.action_dim), np.float32)
    return _Costs(
        rows_per_episode=len(data.actions) / count,
        episode=_seconds(lambda: demonstrate(demonstrator, range(task.episodes_per_batch), 1))
        / task.episodes_per_batch,
        simulator_step=_seconds(lambda: simulation.step(actions, np.ones(len(states), bool))) / len(states),
        drawn_frame=_seconds(lambda: task.render(torch.from_numpy(states), size)) / len(states),
        encoded_frame=_seconds(lambda: model.eval().encode(frames).sum().item()) / len(frames),
        update=updates[0] * config.optim.batch_size / batch,
        guide_update=updates[1],
        solve={"p1": _solve_seconds(model, "p1", hardware), "guided": _solve_seconds(model, "guided", hardware)},
    )


def _solve_seconds(model: WorldModel, name: str, hardware: Hardware) -> float:
    """Of the paper's planners, k = 3 is of middling cost. Iterations cost alike, so one is timed."""
    search, plan = {"chunk": 3, "iterations": 1} if name == "p1" else {}, model.config.plan
    planner = Agent(model, name, precision=hardware.precision, **search).planner  # type: ignore[arg-type]
    problems = min(100, planner.problems_per_pass(plan.candidates * plan.horizon if search else 72))
    latents = torch.zeros(problems, model.config.model.latent_dim, device=model.device)
    with torch.inference_mode():
        seconds = _seconds(lambda: planner.plan(latents, latents, None).sum().item()) / problems
    return seconds * (plan.iterations if search else 1)


def _seconds(work: Callable[[], object]) -> float:
    """The quicker of two calls, since the first also warms up."""
    times = []
    for _ in range(2):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.2g} {unit}" if seconds < 100 * length else f"{seconds / length:.0f} {unit}"
    return f"{math.ceil(seconds / 10) * 10} seconds"
