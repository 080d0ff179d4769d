"""The one owner of a run folder: what it is, who may write to it, and its files."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from vlwm import checkpoint
from vlwm.checkpoint import migrations
from vlwm.config import RunConfig
from vlwm.data.dataset import Dataset
from vlwm.datasets.opening import open_dataset
from vlwm.errors import VlwmError, require
from vlwm.model.world_model import ModelLike, WorldModel
from vlwm.runs import records
from vlwm.runs.records import Imagined, Outcome
from vlwm.runtime import distributed
from vlwm.runtime.files import portable_path, read_rows, replacing, require_same, write_json, write_rows

FORMAT = 2
_WORK = (records.MODEL, records.RESUME, records.FEATURES, records.METRICS)


@dataclass(frozen=True)
class Run:
    """A folder of training, of results, or of both. It need not exist yet."""

    folder: Path

    @classmethod
    def at(cls, folder: str | os.PathLike[str]) -> "Run":
        require(isinstance(folder, str | os.PathLike), f"Give a folder as a path; got {folder!r:.60}.")
        return cls(Path(folder).expanduser())

    @classmethod
    def of(cls, model: ModelLike) -> "Run | None":
        """The finished run that a model's name stands for, if it does."""
        run = cls.at(model) if isinstance(model, str | os.PathLike) else None
        return run if run and (run / records.CONFIG).is_file() and run.is_trained else None

    @classmethod
    def for_results(cls, model: ModelLike, out: str | os.PathLike[str] | None) -> "Run":
        """`out` if given; else the model's own run; else a folder under `runs/`."""
        if out:
            return cls.at(out)
        name = checkpoint.fingerprint(model) if isinstance(model, WorldModel) else Path(model).resolve().name
        return cls.of(model) or cls(Path("runs") / f"eval-{name}")

    def __truediv__(self, name: str) -> Path:
        return self.folder / name

    @property
    def is_trained(self) -> bool:
        return (self / records.MODEL / checkpoint.DESCRIPTION).exists()

    @property
    def description(self) -> dict[str, Any] | None:
        path = self / records.CONFIG
        return migrations.run(records.read_versioned(path, FORMAT)) if path.exists() else None

    @property
    def begun(self) -> dict[str, Any] | None:
        """Its description, if there is work that a different run would spoil."""
        work = [name for name in _WORK if (self / name).exists()]
        require(self.description or not work, f"{self.folder} already has {' and '.join(work)}; choose another --out.")
        return self.description if work else None

    @contextmanager
    def writing(self, *datasets: Dataset) -> Iterator[None]:
        """Keep other writers out. Files beside a dataset's own would be taken for part of it."""
        for path in filter(None, (dataset.path for dataset in datasets)):
            inside = self.folder.resolve().is_relative_to(path)
            require(not inside, f"{self.folder} is part of the dataset {path}; choose an --out outside it.")
        with distributed.claimed(self.folder, records.MODEL, records.ANIMATIONS):
            yield

    def claim(self, preset: str, typed: Collection[str], config: RunConfig, datasets: Sequence[Dataset]) -> None:
        """Record what the run is, or check that the run already there is the same one."""
        data = [self._entry(dataset) for dataset in datasets]
        if old := self.begun:
            marks = {
                name: key for name, key in {"data": "fingerprint", "frames": "frames"}.items() if old["data"][0][key]
            }
            before, now = (
                {name: [e[key] for e in entries] for name, key in marks.items()} for entries in (old["data"], data)
            )
            require_same(self.folder, "run", old["settings"] | before, config.flat() | now)
        new = {"preset": preset, "typed": sorted(typed), "shuffled_split": False, "settings": config.flat()}
        write_json(self / records.CONFIG, (old or new) | {"format": FORMAT, "data": data})

    def _entry(self, dataset: Dataset) -> dict[str, Any]:
        return {
            "path": dataset.path and portable_path(dataset.path, self.folder.resolve()),
            "fingerprint": dataset.fingerprint,
            "frames": dataset.frames_fingerprint,
            "reading": dataset.reading.flat(),
        }

    def dataset(self, reading: Mapping[str, Any]) -> Dataset:
        """The first that it was trained on, read as it was then, but for `reading`."""
        assert self.description
        entry = self.description["data"][0]
        require(entry["path"], "The run was trained on arrays in memory; give them as its data.")
        path = (self.folder.resolve() / entry["path"]).resolve()
        require(path.exists(), f"The run's dataset is no longer at {path}; give --data.")
        dataset = open_dataset(path, **entry["reading"] | dict(reading))
        require(
            dataset.fingerprint == entry["fingerprint"] or reading,
            f"{path} has changed since the run was trained on it; name it with --data to use it anyway.",
        )
        return dataset

    def add_rows(self, name: str, rows: list[dict[str, Any]], keys: Sequence[str]) -> None:
        """In place of those that agree with them in `keys`."""
        taken = {tuple(row.get(key) for key in keys) for row in rows}
        kept = [row for row in read_rows(self / name) if tuple(row.get(key) for key in keys) not in taken]
        write_rows(self / name, kept + rows)

    def outcomes(self) -> list[Outcome]:
        """An archived run may hold its rows gzipped."""
        path = self / records.OUTCOMES
        try:
            return [Outcome(**row) for row in read_rows(path if path.exists() else self / f"{records.OUTCOMES}.gz")]
        except TypeError as error:
            raise VlwmError(f"{path} has a row that is not an outcome: {error}.") from None

    def write_outcomes(self, outcomes: list[Outcome]) -> None:
        write_rows(self / records.OUTCOMES, map(asdict, outcomes))

    def imagined(self) -> Imagined | None:
        if not (self / records.IMAGINED).exists():
            return None
        try:
            with np.load(self / records.IMAGINED) as file:
                return Imagined(**{name: array if array.ndim else array.item() for name, array in file.items()})
        except (BadZipFile, EOFError, ValueError, TypeError):
            raise VlwmError(f"{self / records.IMAGINED} is damaged; run vlwm imagine again.") from None

    def write_imagined(self, imagined: Imagined) -> None:
        with replacing(self / records.IMAGINED) as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, **{name: value for name, value in vars(imagined).items() if value is not None})
