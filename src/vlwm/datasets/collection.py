"""Recording a task's demonstrator, or a policy in any Gymnasium environment, to a dataset."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch

from vlwm.config import CollectConfig, Workers, keywords
from vlwm.data.screening import recording_fault
from vlwm.data.source import SOURCE
from vlwm.data.writer import Hdf5Writer
from vlwm.datasets.resumable import Job, make_dataset
from vlwm.errors import require
from vlwm.runtime.threads import on_free_cores
from vlwm.tasks import make_task
from vlwm.tasks.base import Demonstrator, Trajectory
from vlwm.tasks.gym import EnvLike, GymTask, PolicyLike, name_of
from vlwm.tasks.wild.scenes import episode_shots

_BLOCK_STRIDE = 5
_FRAME_BYTES_PER_WRITE = 1 << 23


@on_free_cores()
def collect(
    task: EnvLike,
    out: str | os.PathLike[str],
    *,
    demos: str | os.PathLike[str] | None = None,
    policy: PolicyLike | None = None,
    **settings: Unpack[keywords.Collecting],
) -> Path:
    """Record episodes to the HDF5 file `out`. The same call again finishes an interrupted one.

    `task` is a built-in one, a Gymnasium id, or a function that makes an environment, which may be named as
    "module:factory". `policy`, from an observation to an action, is for those environments; the default is random.
    """
    keywords.check(settings, keywords.Collecting)
    job = _Recording(task, Path(demos).expanduser() if demos else None, policy, CollectConfig.of(settings))
    if job.config.look == "auto":
        job = replace(job, config=replace(job.config, look="ogbench" if job.policy_name == "play" else "plain"))
    recipe, count, size = job.recipe(), job.config.episodes, make_task(task).episodes_per_batch
    return make_dataset(
        job,
        recipe,
        [range(i, min(i + size, count)) for i in range(0, count, size)],
        Path(out).expanduser(),
        Workers.of(settings).workers,
    )


def demonstrate(demonstrator: Demonstrator, episodes: Sequence[int], seed: int) -> list[Trajectory]:
    return demonstrator(episodes, [np.random.default_rng([seed, episode]) for episode in episodes])


@dataclass(frozen=True)
class _Recording(Job):
    task: EnvLike
    demos: Path | None
    policy: PolicyLike | None
    config: CollectConfig
    usual = CollectConfig(look="plain").flat()

    def recipe(self) -> dict[str, Any]:
        """Building the demonstrator here refuses bad input before anything is written."""
        _demonstrator.cache_clear()
        demonstrator = _demonstrator(self)
        demos = None
        if self.demos:
            samples = demonstrate(demonstrator, range(4), self.config.seed)
            demos = hashlib.sha256(b"".join(sample.actions.tobytes() for sample in samples)).hexdigest()[:8]
        # The benchmark's own policy goes unnamed, as in files from before there was a choice.
        usual = ("replays", "random", *getattr(make_task(self.task), "policies", ())[:1])
        policy = None if self.policy_name in usual else self.policy_name
        return {"task": name_of(self.task), "demos": demos, "policy": policy, **self.config.flat()}

    @property
    def policy_name(self) -> str:
        task = make_task(self.task)
        if self.policy:
            return name_of(self.policy)
        return "random" if isinstance(task, GymTask) else "replays" if self.demos else task.policies[-1]

    @property
    def stride(self) -> int:
        return _BLOCK_STRIDE if self.config.frames == "block" else 1

    def attributes(self) -> dict[str, Any]:
        drawn = {"drawn_size": self.config.image_size} if self.config.frames == "none" else {}
        policy = self.policy_name + f" at pace {self.config.pace:g}" * (self.config.pace > 1)
        origin = {"task": name_of(self.task), "look": self.config.look, "policy": policy}
        return {**origin, "frame_stride": self.stride, **drawn}

    def write(self, writer: Hdf5Writer, episodes: range) -> None:
        task, size = make_task(self.task).in_look(self.config.look), self.config.image_size
        step = max(1, _FRAME_BYTES_PER_WRITE // (3 * size**2))
        trajectories = demonstrate(_demonstrator(self), episodes, self.config.seed)
        for episode, trajectory in zip(episodes, trajectories, strict=True):
            if trajectory.frames is not None:
                # A picture rightly stands still while the state does, whatever the actions.
                fault = recording_fault(
                    trajectory.frames, trajectory.states if trajectory.states.size else trajectory.actions
                )
                require(not fault, f"{task.name}'s camera {fault} in episode {episode}. Check its render().")
        lengths = np.array([len(trajectory.states) for trajectory in trajectories])
        states = np.concatenate([trajectory.states for trajectory in trajectories])
        shots = episode_shots(states, np.cumsum(lengths) - lengths, lengths) if self.config.look == "wild" else None
        columns = dict(task.columns(states))
        columns["action"] = np.concatenate([trajectory.action_rows for trajectory in trajectories])
        if self.demos:
            columns[SOURCE] = np.repeat([trajectory.source for trajectory in trajectories], lengths).astype(np.int32)
        for first, trajectory in zip(writer.append(lengths, columns), trajectories, strict=True):
            if trajectory.frames is not None:
                writer.write_frames(first, trajectory.frames)
            elif self.config.frames != "none":
                kept = first + np.arange(0, len(trajectory.states), self.stride)
                for rows in np.split(kept, range(step, len(kept), step)):
                    frames = task.draw(torch.from_numpy(states[rows]), size, None if shots is None else shots[rows])
                    writer.write_frames(int(rows[0]), frames.numpy())


@lru_cache(maxsize=1)
def _demonstrator(job: _Recording) -> Demonstrator:
    task, config = make_task(job.task).in_look(job.config.look), job.config
    if isinstance(task, GymTask):
        plain = config.frames != "none" and config.pace == 1 and config.look == "plain" and not job.demos
        require(plain, "--frames none, --pace, --look and --demos are for the built-in tasks.")
        return task.recorder(job.policy, config.max_steps, config.image_size, job.stride)
    require(not config.max_steps, f"{task.name} ends its own episodes; --max-steps is for an environment.")
    if job.demos:
        require(job.policy is None, "--demos replays recorded actions, so it takes no --policy.")
        return task.replayer(job.demos, config.pace)
    task.require_policy(job.policy or job.policy_name)
    return task.demonstrator(config.pace, job.policy_name)
