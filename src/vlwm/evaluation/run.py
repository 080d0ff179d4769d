"""An evaluation: every planner and control on the same trials, saved cell by cell."""

import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, Unpack

import numpy as np

from vlwm import checkpoint
from vlwm.config import Device, TrialConfig, keywords
from vlwm.config.measuring import Protocol
from vlwm.config.search import AgentConfig, GuidedConfig, PlanConfig
from vlwm.data.dataset import Dataset
from vlwm.datasets.opening import DataLike
from vlwm.errors import VlwmError, require
from vlwm.evaluation.animation import save_animation
from vlwm.evaluation.fidelity import check_redraw, check_replay, rules_fingerprint
from vlwm.evaluation.pairing import in_look, open_pair, scene_mismatch, with_simulator
from vlwm.evaluation.rollouts import Transform, agent_policy, control_policy, run_policy
from vlwm.evaluation.trials import Trials, draw_trials, eligible_episodes
from vlwm.model.world_model import ModelLike, WorldModel
from vlwm.planning.agent import Agent, default_planner, settings_read
from vlwm.runs import records
from vlwm.runs.loading import load
from vlwm.runs.records import CONTROLS, Outcome
from vlwm.runs.run import Run
from vlwm.runtime import distributed
from vlwm.runtime.console import ProgressBar, note
from vlwm.runtime.threads import on_free_cores
from vlwm.tasks import get_task
from vlwm.tasks.base import Benchmark, Task
from vlwm.tasks.gym import EnvLike

MAX_BUDGET = 10_000
_TRIALS_PER_BATCH = 500
_OFFICIAL_TASKS, _OFFICIAL_TRIALS = ("cube", "cube-double", "scene"), 50
_FIXED_BY_OGBENCH = ("offsets", "budget", "unsolved", "look", "policy")
Key = TypeVar("Key")


@on_free_cores()
def evaluate(
    model: ModelLike,
    data: DataLike | None = None,
    *,
    task: EnvLike | None = None,
    planners: Sequence[str] = (),
    solver: str | None = None,
    transform: Transform | None = None,
    out: str | os.PathLike[str] | None = None,
    **settings: Unpack[keywords.Evaluating],
) -> list[Outcome]:
    """Run the trials, add their outcomes to `out`, and return them. Cells already there are not rerun.

    `data` defaults to a run's own, or else to fresh episodes. `task` is the environment, if it is not a built-in one.
    `transform` changes each batch of 224 px frames and goals before the agent sees it; its name labels the rows.
    With `goals="ogbench"` the trials and their 64 px frames are OGBench's, and each is saved as it ends.
    """
    keywords.check(settings, keywords.Evaluating)
    planners = [planners] if isinstance(planners, str) else planners
    named = isinstance(planners, Sequence) and all(isinstance(name, str) for name in planners)
    require(named, f"planners is {planners!r}; give a list of names.")
    require(
        task is None or isinstance(task, str) or callable(task), "Give task as a name, or a function that makes it."
    )
    require(out is None or isinstance(out, str | os.PathLike), f"out is {out!r}; give the path of a folder.")
    require(transform is None or hasattr(transform, "__name__"), "Give transform as a named function of frames.")
    config, protocol = TrialConfig.of(settings), Protocol.of(settings)
    budgets = {offset: _budget_steps(protocol.budget, offset) for offset in protocol.offsets}
    require(budgets, "offsets is empty; give at least one.")
    distributed.start()
    if protocol.goals == "ogbench":
        given = {"data": data, "task": task} | {name: settings.get(name) for name in _FIXED_BY_OGBENCH}
        extra = " or ".join(f"--{name}" for name, value in given.items() if value is not None and value is not False)
        require(not extra, f"OGBench fixes its own trials, so --goals ogbench takes no {extra}.")
        return _on_official_goals(model, planners, solver, transform, Run.for_results(model, out), settings)
    loaded, dataset = open_pair(model, data, settings, config)
    policies = _policies(loaded, planners, solver, transform, settings, CONTROLS)
    if mismatch := scene_mismatch(loaded, dataset):
        raise VlwmError(mismatch)
    dataset, simulator = with_simulator(dataset, task)
    episodes = eligible_episodes(dataset, loaded.provenance, config.split)
    if not len(loaded.provenance.train_keys) and data is not None:
        config = replace(config, split="all")  # no trial is known to be held out
    check_redraw(dataset, episodes)
    check_replay(dataset, simulator, episodes)
    dataset = in_look(dataset, config.look)
    simulator = simulator.in_look(dataset.look)
    all_trials = [draw_trials(dataset, simulator, episodes, offset, config) for offset in budgets]
    run = Run.for_results(model, out)
    runner = _Runner(loaded, checkpoint.fingerprint(loaded), simulator, config, run.folder, transform)
    trial_set = distributed.on_leader(lambda: _trial_set(dataset, simulator, episodes, config))
    jobs = {
        (runner.fingerprint, trial_set, label, trials.offset, budgets[trials.offset]): (
            f"{label} at offset {trials.offset}",
            partial(runner.run, label, agent, trials, trial_set, budgets[trials.offset]),
        )
        for label, agent in policies.items()
        for trials in all_trials
    }
    return _completed(run, jobs, lambda outcome: outcome.cell, dataset)


def _on_official_goals(
    name: ModelLike,
    planners: Sequence[str],
    solver: str | None,
    transform: Transform | None,
    run: Run,
    settings: Mapping[str, Any],
) -> list[Outcome]:
    model, config = load(name, Device.of(settings).device), TrialConfig.of({"trials": _OFFICIAL_TRIALS, **settings})
    known = model.provenance
    require(
        known.task in _OFFICIAL_TASKS,
        f"OGBench has goals for {', '.join(_OFFICIAL_TASKS)}, but this model learned {known.task or 'another task'}.",
    )
    require(config.split != "all", "OGBench's trials are in no dataset; choose --split test or validation.")
    require("replay" not in planners, "OGBench's goals have no recorded actions to replay; leave out that control.")
    policies = _policies(model, planners, solver, transform, settings, ("random", "nothing"))
    task: Any = get_task(str(known.task)).in_look(known.look)
    if known.look == "wild" or not task.faint_arm:
        note(f"The model learned the {known.look} look, not OGBench's. Train on data from collect --policy play.")
    from vlwm.evaluation.official import GOALS, OfficialRunner  # which needs the simulator

    runner = OfficialRunner(model, checkpoint.fingerprint(model), task, config, run.folder, transform)
    jobs = {
        (runner.fingerprint, runner.trial_set, label, episode): (label, partial(runner.run, label, agent, episode))
        for label, agent in policies.items()
        for episode in range(config.trials * len(GOALS))
    }
    return _completed(run, jobs, lambda o: (o.model, o.trial_set, o.planner, o.episode))


def _policies(
    model: WorldModel,
    planners: Sequence[str],
    solver: str | None,
    transform: Transform | None,
    settings: Mapping[str, Any],
    controls: Sequence[str],
) -> dict[str, Agent | None]:
    """The agents, and then the controls, by their labels."""
    seed, search = TrialConfig.of(settings).seed, PlanConfig.given(settings) | GuidedConfig.given(settings)
    make_agent = partial(Agent, model, seed=seed, solver=solver, unfamiliar="hold", **AgentConfig.given(settings))
    names = [name for name in planners or [default_planner(model)] if name not in CONTROLS]
    agents = [
        make_agent(planner=name, **own) for name, own in _settings_by_planner(model, names, solver, search).items()
    ]
    suffix = f"+{transform.__name__.strip('<>')}" if transform else ""
    wanted = dict.fromkeys(name for name in controls if Protocol.of(settings).controls or name in planners)
    return {agent.planner.label + suffix: agent for agent in agents} | wanted


def _completed(
    run: Run,
    jobs: Mapping[Key, tuple[str, Callable[[], list[Outcome]]]],
    key: Callable[[Outcome], Key],
    *datasets: Dataset,
) -> list[Outcome]:
    """The outcomes of `jobs`, each a description and its work. Only those that `run` lacks are done, and saved."""
    with run.writing(*datasets), ProgressBar() as bar:
        saved = distributed.on_leader(run.outcomes)
        finished = set(map(key, saved))
        missing = [job for name, job in jobs.items() if name not in finished]
        line = bar.add_task("evaluation", total=len(jobs), completed=len(jobs) - len(missing))
        for first in range(0, len(missing), distributed.ranks()):  # a job for each rank at a time
            turn, outcomes = missing[first : first + distributed.ranks()], []
            for description, work in distributed.share(turn):
                bar.update(line, description=description)
                outcomes = work()
            saved += [outcome for part in distributed.gather(outcomes) for outcome in part]
            distributed.on_leader(partial(run.write_outcomes, saved))
            bar.update(line, advance=len(turn), description="evaluation")
    return [outcome for outcome in saved if key(outcome) in jobs]


@dataclass(frozen=True)
class _Runner:
    model: WorldModel
    fingerprint: str
    task: Task
    config: TrialConfig
    folder: Path
    transform: Transform | None

    def run(self, label: str, agent: Agent | None, trials: Trials, trial_set: str, budget: int) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for first in range(0, len(trials.rows), _TRIALS_PER_BATCH):
            batch = trials.part(slice(first, first + _TRIALS_PER_BATCH))
            if agent:
                policy = agent_policy(agent, self.task, batch, budget, self.transform)
            else:
                policy = control_policy(
                    label, self.task, batch, self.config.seed + first, self.model.habits.absolute.cpu().numpy()
                )
            paths = run_policy(self.task, batch, policy, budget)
            outcomes += [self._judge(label, trial_set, batch, i, path) for i, path in enumerate(paths)]
            if agent and first == 0:
                self._animate(outcomes, paths, batch)
        return outcomes

    def _judge(self, label: str, trial_set: str, trials: Trials, i: int, path: np.ndarray) -> Outcome:
        dataset, goal = trials.dataset, np.broadcast_to(trials.goals[i], path.shape)
        episode = int(dataset.episode_of(trials.rows[i]))
        reached, by_object = self.task.reached(path, goal), self.task.object_reached(path, goal)
        success, budget = bool(reached[1:].any()), len(path) - 1
        return Outcome(
            task=self.task.name,
            method=self.model.config.model.method,
            seed=self.model.config.optim.seed,
            model=self.fingerprint,
            planner=label,
            trial_set=trial_set,
            offset=trials.offset,
            budget=budget,
            episode=episode,
            source=None if dataset.sources is None else int(dataset.sources[episode]),
            start=int(trials.rows[i] - dataset.offsets[episode]),
            success=success,
            solved_at_start=bool(reached[0]),
            steps=int(reached[1:].argmax()) + 1 if success else budget,
            held_at_end=bool(reached[-1]),
            final_distance=float(f"{self.task.distance(path, goal)[-1]:.4g}"),
            object_success=None if by_object is None else bool(by_object[1:].any()),
            policy=dataset.policy,
        )

    def _animate(self, outcomes: list[Outcome], paths: np.ndarray, trials: Trials) -> None:
        """The first success and the first failure among trials that began unsolved: nothing is hand-picked."""
        firsts = {o.success: i for i, o in reversed(list(enumerate(outcomes))) if not o.solved_at_start}
        for i in firsts.values():
            path = self.folder / records.ANIMATIONS / records.animation_name(outcomes[i])
            save_animation(path, self.task, trials.part(slice(i, i + 1)), paths[i, : outcomes[i].steps + 1])


def _settings_by_planner(
    model: WorldModel, names: Sequence[str], solver: str | None, settings: dict[str, Any]
) -> dict[str, dict[str, Any]]:
    """Each planner gets its own settings. One that none has goes to all, to be refused."""
    own = {name: settings_read(model, name, solver) for name in names}
    stray = settings.keys() - set().union(*own.values())
    return {name: {key: settings[key] for key in stray | (keys & settings.keys())} for name, keys in own.items()}


def _budget_steps(budget: int | str, offset: int) -> int:
    text = str(budget)
    require(text.removesuffix("x").isdecimal(), f"budget is {text!r}; give steps, as 50, or a multiple, as 2x.")
    steps = int(text[:-1]) * max(offset, 1) if text.endswith("x") else int(text)
    require(1 <= steps <= MAX_BUDGET, f"budget is {steps} steps; choose 1 to {MAX_BUDGET}.")
    return steps


def _trial_set(dataset: Dataset, task: Task, episodes: np.ndarray, config: TrialConfig) -> str:
    pool = zlib.crc32(episodes.tobytes(), int(dataset.fingerprint, 16))
    if not isinstance(task, Benchmark):
        pool ^= rules_fingerprint(dataset, task, episodes)
    kind = config.split + "-unsolved" * config.unsolved + f"-{dataset.look}" * (dataset.look != "plain")
    return f"{kind}-{pool:08x}-seed{config.seed}-n{config.trials}"
