"""How long the rest of a study will take, from brief timings of its real work on this machine."""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vlwm.config import Hardware, RunConfig
from vlwm.data.dataset import Dataset
from vlwm.datasets.collection import demonstrate
from vlwm.datasets.opening import from_trajectories
from vlwm.model.world_model import WorldModel
from vlwm.planning.agent import Agent
from vlwm.runtime.devices import resolve_device, resolve_dtype
from vlwm.study.design import Run, Step
from vlwm.tasks import get_task
from vlwm.tasks.base import REFERENCE_SIZE
from vlwm.training.guidance import GuideStage
from vlwm.training.loop import Stage, Trainer
from vlwm.training.optimiser import Optimiser
from vlwm.training.run import prepare

_SAMPLE_EPISODES = 4
_MOST_PIXELS_ON_CPU = 1 << 21  # a larger batch is timed in part
_ANALYSED_FRAMES = {"probe": 12_500, "drift": 4_200, "imagine": 6_000}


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
            typical = {run.task: run for run in sorted(runs, key=lambda run: run.variant != "backbone")}
            costs = {task: _measure(run, hardware) for task, run in typical.items()}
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
        decoding = step.options.get("decoder_steps", 0) * costs.guide_update  # the two take about as long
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


def _measure(run: Run, hardware: Hardware) -> _Costs:
    task, config = get_task(run.task), run.config
    demonstrator, count = task.demonstrator(), max(_SAMPLE_EPISODES, task.episodes_per_batch)
    episode = _seconds(lambda: demonstrate(demonstrator, range(task.episodes_per_batch), 1)) / task.episodes_per_batch
    data = from_trajectories(run.task, demonstrate(demonstrator, range(count), 0), REFERENCE_SIZE)
    assert data.simulated
    states, size = data.simulated.states[:16], config.model.image_size
    frames = task.render(torch.from_numpy(states), size)
    if run.data[0].settings["frames"] != "none":  # training will read its frames, not draw them
        data.simulated = replace(data.simulated, render=_blank_frames)
    model, update, guide_update = _update_seconds(data, config, hardware)
    simulation, actions = task.restore(states), np.zeros((len(states), task.action_dim), np.float32)
    return _Costs(
        rows_per_episode=len(data.actions) / count,
        episode=episode,
        simulator_step=_seconds(lambda: simulation.step(actions, np.ones(len(states), bool))) / len(states),
        drawn_frame=_seconds(lambda: task.render(torch.from_numpy(states), size)) / len(states),
        encoded_frame=_seconds(lambda: model.eval().encode(frames).sum().item()) / len(frames),
        update=update,
        guide_update=guide_update,
        solve={name: _solve_seconds(model, name, hardware) for name in ("p1", "guided")},
    )


def _blank_frames(states: Tensor, size: int, shots: np.ndarray | None) -> Tensor:
    return states.new_zeros(len(states), size, size, 3, dtype=torch.uint8)


def _update_seconds(data: Dataset, config: RunConfig, hardware: Hardware) -> tuple[WorldModel, float, float]:
    """VLWM's, at its longest horizon, stand for all variants'. A backbone's head is timed as a conv encoder."""
    device, batch = resolve_device(hardware.device), config.optim.batch_size
    if device.type == "cpu":
        batch = max(2, min(batch, _MOST_PIXELS_ON_CPU // (config.model.image_size**2 * config.data.segment_frames)))
    if config.model.encoder == "backbone":
        config = config.updated(encoder="conv", image_size=32)
    sample = config.updated(method="vlwm", max_jump=5, batch_size=batch, curriculum=False, steps=100, guide_ratio=1.0)
    model, (*_, dynamics, guide) = prepare([data], sample, device, hardware)
    assert isinstance(guide, GuideStage)
    guide.latents.table = torch.zeros(len(data.actions), config.model.latent_dim, device=device)
    trainer = Trainer(model, Path(), resolve_dtype(hardware.precision, device))

    def seconds(stage: Stage) -> float:
        update = trainer.updater(stage, Optimiser(stage.trained, stage.optim, trainer.dtype))
        numbers = itertools.count(1)
        return _seconds(lambda: update(next(numbers))["loss"].item())

    return model, seconds(dynamics) * config.optim.batch_size / batch, seconds(guide)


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
    """The quickest of a few calls, since the first also warms up."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < 6 and sum(times) < 0.5):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.2g} {unit}" if seconds < 100 * length else f"{seconds / length:.0f} {unit}"
    return f"{math.ceil(seconds / 10) * 10} seconds"
