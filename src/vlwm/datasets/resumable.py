"""Making a dataset file in batches, on all cores and safe against interruption.

Each batch of episodes is written as a part file, which appears whole or not at all. Once all are there they are
joined, so a rerun only has to make the missing ones.
"""

import json
import pickle
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import cloudpickle
import h5py

from vlwm.data.writer import Hdf5Writer, new_file
from vlwm.errors import require
from vlwm.runtime import distributed
from vlwm.runtime.console import ProgressBar, note
from vlwm.runtime.files import read_json, require_same, write_json
from vlwm.runtime.workers import own_cores, worker_pool

_SECONDS_WORTH_A_POOL = 6  # workers take about two to start


class Job(ABC):
    """It is pickled for the workers."""

    usual: ClassVar[dict[str, Any]] = {}
    """The value of each setting that the recipe of an older file may not name."""

    @abstractmethod
    def attributes(self) -> dict[str, Any]:
        """Those of the file."""

    @abstractmethod
    def write(self, writer: Hdf5Writer, episodes: range) -> None: ...

    def write_part(self, path: Path, episodes: range) -> int:
        with new_file(path, self.attributes()) as writer:
            self.write(writer, episodes)
        return len(episodes)


def make_dataset(job: Job, recipe: dict[str, Any], batches: Sequence[range], out: Path, workers: int) -> Path:
    """`recipe` holds all that decides the data. 0 `workers` takes what pays."""
    distributed.start()
    out = out.expanduser()
    require(not out.is_dir(), f"{out} is a folder; give --out the name of a file, such as {out / 'data.h5'}.")
    parts = out.with_name(f"{out.name}.parts")
    if out.exists():
        _require_same(out, job.usual | _recipe_of(out), recipe)
        note(f"{out} is already complete.")
    else:
        require(_is_ours(parts), f"{parts} is not from vlwm, which needs that name for its work; choose another --out.")
        paths = {parts / f"{batch.start}.h5": batch for batch in batches}
        with distributed.claimed(parts):
            missing = distributed.share(distributed.on_leader(lambda: _missing(parts, job, recipe, paths)))
            with ProgressBar() as bar:
                line = bar.add_task("episodes", total=sum(len(paths[path]) for path in missing))
                for finished in _write_all(job, {path: paths[path] for path in missing}, workers):
                    bar.advance(line, finished)
            distributed.gather(None)
            distributed.on_leader(lambda: _join(list(paths), out, job.attributes() | {"recipe": json.dumps(recipe)}))
    distributed.on_leader(lambda: _remove(parts))
    return out


def _is_ours(parts: Path) -> bool:
    """The lock is the first file that is made there."""
    return not parts.exists() or (parts.is_dir() and ((parts / ".lock").exists() or not any(parts.iterdir())))


def _remove(parts: Path) -> None:
    """Whatever else has been put there stays."""
    with suppress(OSError):
        if _is_ours(parts):
            for path in sorted(parts.iterdir(), reverse=True):  # the lock goes last
                if re.fullmatch(r"\d+\.h5|recipe\.json|joined|\.lock", path.name):
                    path.unlink()
            parts.rmdir()


def _missing(parts: Path, job: Job, recipe: dict[str, Any], paths: Iterable[Path]) -> list[Path]:
    if any(parts.glob("*.h5")):
        _require_same(parts, job.usual | read_json(parts / "recipe.json"), recipe)
    write_json(parts / "recipe.json", recipe)
    return [path for path in paths if not path.exists()]


def _write_all(job: Job, batches: dict[Path, range], workers: int) -> Iterator[int]:
    """Yields the size of each batch once it is on disk."""
    cores, worth_a_pool = own_cores(), workers > 1
    while batches and not (worth_a_pool and len(batches) > 1):
        path, began = next(iter(batches)), time.monotonic()
        yield job.write_part(path, batches.pop(path))
        time_left = (time.monotonic() - began) * len(batches)
        worth_a_pool |= workers == 0 and cores > 1 and time_left > _SECONDS_WORTH_A_POOL
    if batches:
        with worker_pool(min(workers or cores, len(batches))) as pool:
            pickled = cloudpickle.dumps(job)
            futures = [pool.submit(_write_in_worker, pickled, path, episodes) for path, episodes in batches.items()]
            yield from (future.result() for future in as_completed(futures))


_unpickled = lru_cache(maxsize=1)(pickle.loads)  # so that a worker sets a job up once


def _write_in_worker(job: bytes, path: Path, episodes: range) -> int:
    return _unpickled(job).write_part(path, episodes)


def _join(paths: list[Path], out: Path, attributes: dict[str, Any]) -> None:
    joined = paths[0].with_name("joined")
    with new_file(joined, attributes) as writer:
        for path in paths:
            writer.append_file(path)
    require(not out.exists(), f"{out} appeared meanwhile, and is left as it is; choose another --out.")
    joined.replace(out)


def _recipe_of(path: Path) -> dict[str, Any]:
    recipe = None
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            recipe = file.attrs.get("recipe")
    require(recipe, f"{path} exists, and is not from vlwm collect or convert; choose another --out.")
    return json.loads(str(recipe))


def _require_same(path: Path, old: dict[str, Any], new: dict[str, Any]) -> None:
    require_same(path, "dataset", {key: value for key, value in old.items() if key in new}, new)
