"""Training, and then the checks that say plainly whether the model is any good."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import Unpack

from vlwm.config import keywords
from vlwm.config.measuring import ScoreConfig
from vlwm.data.dataset import Dataset
from vlwm.data.frame_cache import FrameCache
from vlwm.datasets.opening import DataLike
from vlwm.errors import VlwmError
from vlwm.evaluation.eyesight import attention_picture, examine
from vlwm.evaluation.scoring import LIMITS, measure
from vlwm.evaluation.subject import Subject
from vlwm.model.world_model import WorldModel
from vlwm.runs import records
from vlwm.runs.run import Run
from vlwm.runtime import distributed
from vlwm.runtime.console import note
from vlwm.runtime.files import read_rows, write_bytes
from vlwm.runtime.threads import on_free_cores
from vlwm.training.calibration import affordable
from vlwm.training.run import fit


@on_free_cores()
def train(
    data: DataLike | Sequence[DataLike],
    out: str | os.PathLike[str],
    preset: str | None = None,
    **settings: Unpack[keywords.Training],
) -> WorldModel:
    """Train on one dataset or several, into the run folder `out`, and judge the model. The same call again resumes.

    `settings` change the preset by name, as in `steps=500`.
    """
    model, dataset, corpus = fit(data, out, preset, **settings)
    caches, run = [camera[0] for camera in corpus.caches], Run.at(out)
    with run.writing():
        distributed.on_leader(lambda: _check(model, dataset, caches, run))
    return model


def _check(model: WorldModel, dataset: Dataset, caches: Sequence[FrameCache], run: Run) -> None:
    try:
        if not (run / records.SIGHT).exists():
            subject = Subject.of(model, dataset, "validation", caches)
            write_bytes(run / records.ATTENTION, attention_picture(subject))
            run.add_rows(records.SIGHT, [subject.labels() | asdict(examine(subject))], ["model"])
        note(read_rows(run / records.SIGHT)[0]["verdict"])
        if not (run / records.SCORES).exists() and model.guide:
            subject, config = Subject.of(model, dataset, "test", caches), ScoreConfig()
            config = config.updated(stretches=affordable(model, config.stretches))
            run.add_rows(records.SCORES, [subject.labels() | asdict(measure(subject, config))], ["model"])
        scores = read_rows(run / records.SCORES)
        note(
            f"{scores[0]['verdict']} {LIMITS}" if scores else "Without a guide, plans are slow; vlwm score judges them."
        )
    except VlwmError as error:
        note(f"The model is saved, but could not be judged: {error}")
