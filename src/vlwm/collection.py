"""Recording a task's demonstrator to a dataset, on all cores and safe against interruption.

Workers write batches of episodes as part files, each of which appears whole or not at all. Once all are
there they are joined, so a rerun only has to make the missing ones.
"""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vlwm import distributed
from vlwm.config import CollectConfig
from vlwm.console import ProgressBar, note
from vlwm.data.hdf5 import SOURCE, Hdf5Writer
from vlwm.datasets import from_trajectories
from vlwm.errors import require
from vlwm.files import differences, read_json, replacing, write_json
from vlwm.tasks import get_task
from vlwm.tasks.base import Demonstrator, Trajectory
from vlwm.workers import own_cores, worker_pool

_BLOCK_STRIDE = 5
_SECONDS_WORTH_A_POOL = 6  # workers take about two to start
_FRAME_BYTES_PER_WRITE = 1 << 23


def collect(
    task: str,
    out: str | os.PathLike[str],
    *,
    demos: str | os.PathLike[str] | None = None,
    workers: int = 0,
    **settings: Any,
) -> Path:
    """Record episodes to the HDF5 file `out`. The same call again finishes an interrupted one.

    `settings` are those of `CollectConfig`. The data does not depend on `workers` (0: one a core).
    """
    require(workers >= 0, f"workers is {workers}; choose 0 for all cores, or more.")
    distributed.start()
    out = Path(out)
    job = _Job(task, Path(demos) if demos else None, CollectConfig().updated(**settings))
    recipe = job.recipe()
    parts = out.with_name(f"{out.name}.parts")
    if out.exists():
        _require_same(out, _recipe_of(out), recipe)
        note(f"{out} is already complete.")
    else:
        count, size = job.config.episodes, get_task(task).episodes_per_batch
        batches = {parts / f"{i}.h5": range(i, min(i + size, count)) for i in range(0, count, size)}
        with distributed.claimed(parts):
            missing = distributed.share(distributed.on_leader(lambda: _missing(parts, recipe, batches)))
            with ProgressBar() as bar:
                line = bar.add_task("episodes", total=sum(len(batches[path]) for path in missing))
                for finished in _record_all(job, {path: batches[path] for path in missing}, workers):
                    bar.advance(line, finished)
            distributed.gather(None)
            distributed.on_leader(lambda: _join(list(batches), out, job.attributes() | {"recipe": json.dumps(recipe)}))
    distributed.on_leader(lambda: shutil.rmtree(parts, ignore_errors=True))
    return out


def _missing(parts: Path, recipe: dict[str, Any], paths: Iterable[Path]) -> list[Path]:
    if (parts / "recipe.json").exists():
        _require_same(parts, read_json(parts / "recipe.json"), recipe)
    write_json(parts / "recipe.json", recipe)
    return [path for path in paths if not path.exists()]


def _join(paths: list[Path], out: Path, attributes: dict[str, Any]) -> None:
    joined = paths[0].with_name("joined")
    with replacing(joined) as scratch, h5py.File(scratch, "w") as file:
        writer = Hdf5Writer(file, attributes)
        for path in paths:
            writer.append_file(path)
    joined.replace(out)


def demonstrate(demonstrator: Demonstrator, episodes: Sequence[int], seed: int) -> list[Trajectory]:
    return demonstrator(episodes, [np.random.default_rng([seed, episode]) for episode in episodes])


@dataclass(frozen=True)
class _Job:
    task: str
    demos: Path | None
    config: CollectConfig

    def recipe(self) -> dict[str, Any]:
        """What decides the data. Building the demonstrator here refuses bad input before anything is written."""
        _demonstrator.cache_clear()
        demonstrator = _demonstrator(self)
        demos = None
        if self.demos:
            samples = demonstrate(demonstrator, range(4), self.config.seed)
            demos = hashlib.sha256(b"".join(sample.actions.tobytes() for sample in samples)).hexdigest()[:8]
        return {"task": self.task, "demos": demos, **self.config.flat()}

    def attributes(self) -> dict[str, Any]:
        stride = _BLOCK_STRIDE if self.config.frames == "block" else 1
        drawn = {"drawn_size": self.config.image_size} if self.config.frames == "none" else {}
        return {"task": self.task, "frame_stride": stride, **drawn}

    def record(self, path: Path, episodes: range) -> int:
        config = self.config
        trajectories = demonstrate(_demonstrator(self), episodes, config.seed)
        data = from_trajectories(self.task, trajectories, config.image_size)
        data.actions[data.offsets + data.lengths - 1] = np.nan
        columns = {**data.columns, "action": data.actions}
        if self.demos and data.sources is not None:
            columns[SOURCE] = np.repeat(data.sources, data.lengths).astype(np.int32)
        with replacing(path) as scratch, h5py.File(scratch, "w") as file:
            writer = Hdf5Writer(file, self.attributes())
            writer.append(data.lengths.tolist(), columns)
            step = max(1, _FRAME_BYTES_PER_WRITE // (3 * config.image_size**2))
            for episode in data if config.frames != "none" else ():
                rows = episode.rows[:: writer.stride]
                for i in range(0, len(rows), step):
                    writer.write_frames(rows[i], data.draw(rows[i : i + step], config.image_size).numpy())
        return len(episodes)


@lru_cache(maxsize=1)
def _demonstrator(job: _Job) -> Demonstrator:
    task = get_task(job.task)
    return task.replayer(job.demos, job.config.pace) if job.demos else task.demonstrator(job.config.pace)


def _record_all(job: _Job, batches: dict[Path, range], workers: int) -> Iterator[int]:
    """Record the batches, and yield the size of each once it is on disk. 0 `workers` takes what pays."""
    cores, worth_a_pool = own_cores(), workers > 1
    while batches and not (worth_a_pool and len(batches) > 1):
        path, began = next(iter(batches)), time.monotonic()
        yield job.record(path, batches.pop(path))
        time_left = (time.monotonic() - began) * len(batches)
        worth_a_pool |= workers == 0 and cores > 1 and time_left > _SECONDS_WORTH_A_POOL
    if not batches:
        return
    with worker_pool(min(workers or cores, len(batches))) as pool:
        futures = [pool.submit(job.record, path, episodes) for path, episodes in batches.items()]
        yield from (future.result() for future in as_completed(futures))


def _recipe_of(path: Path) -> dict[str, Any]:
    recipe = None
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            recipe = file.attrs.get("recipe")
    require(recipe, f"{path} exists and is not from vlwm collect; choose another --out.")
    return json.loads(str(recipe))


def _require_same(path: Path, old: dict[str, Any], new: dict[str, Any]) -> None:
    changed = differences(old, new)
    require(not changed, f"{path} was collected with other settings ({changed}); choose another --out.")
