"""What a model imagines: its open-loop predictions, decoded, and its cost over TwoRoom's floor."""

import os
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch

from vlwm.config import DecoderConfig, keywords
from vlwm.config.measuring import ImagineConfig
from vlwm.datasets.opening import DataLike
from vlwm.evaluation.decoding import fit_decoder, read_decoder, save_decoder
from vlwm.evaluation.subject import Subject
from vlwm.model.decoder import Decoder
from vlwm.model.world_model import ModelLike
from vlwm.runs import records
from vlwm.runs.records import Imagined
from vlwm.runs.run import Run
from vlwm.runtime.files import require_same
from vlwm.runtime.threads import on_free_cores
from vlwm.tasks import tworoom

_MAP_SIDE, _MAP_GOAL = 40, (170.0, 160.0)


@on_free_cores()
def imagine(
    model: ModelLike,
    data: DataLike | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    **settings: Unpack[keywords.Imagining],
) -> Imagined:
    """Decode the model's predictions of held-out stretches, each from one frame and the recorded actions.

    The stretches are drawn at random, and are the same for all models that share a split. The decoder is fitted
    on the first call; it and the result are kept in `out`.
    """
    keywords.check(settings, keywords.Imagining)
    config, subject, run = ImagineConfig.of(settings), Subject.open(model, data, settings), Run.for_results(model, out)
    rows = subject.stretches(config.steps, config.stretches)
    with run.writing(subject.dataset), torch.no_grad():
        decoder, latents = _decoder(subject, DecoderConfig.given(settings), run.folder), subject.latents(rows)
        predicted = subject.predicted(rows, latents[:, 0], subject.model.config.model.longest_jump)
        truth = subject.dataset.frames(rows.ravel(), len(decoder.mean_frame)).unflatten(0, rows.shape)
        imagined = Imagined(
            **subject.labels(),
            rows=rows,
            truth=truth.numpy(),
            reconstructed=decoder.decode(latents),
            predicted=decoder.decode(torch.cat([latents[:, :1], predicted], 1)),
            **_cost_maps(subject),
        )
        run.write_imagined(imagined)
    return imagined


def _decoder(subject: Subject, typed: dict[str, Any], folder: Path) -> Decoder:
    """The one in `folder` serves, unless it is of another model or data, or differs in a `typed` setting."""
    config = DecoderConfig.of(typed)
    identity = {name: str(value) for name, value in (subject.labels() | config.flat()).items()}
    if not (folder / records.DECODER).exists():
        with torch.enable_grad():
            save_decoder(fit_decoder(subject, config), folder, identity)
    decoder, saved = read_decoder(folder)
    data = saved["data"] if saved["data"].startswith(subject.dataset.fingerprint) else identity["data"]  # either split
    require_same(
        folder, "decoder", saved, saved | {name: identity[name] for name in ("model", *typed)} | {"data": data}
    )
    return decoder


def _cost_maps(subject: Subject) -> dict[str, Any]:
    """Each planner's measure of the way to one goal, from every place on the floor."""
    model, simulated = subject.model, subject.dataset.simulated
    if simulated is None or simulated.task != tworoom.TwoRoom.name:
        return {}
    places = tworoom.floor_grid(_MAP_SIDE)
    free, size = ~np.isnan(places[..., 0]), subject.size
    states = torch.from_numpy(np.vstack([places[free], _MAP_GOAL]))
    shots = (simulated.shots_at(np.zeros(len(part), int)) for part in states.split(256))
    latents = torch.cat([model.encode(simulated.render(part, size, next(shots))) for part in states.split(256)])
    goal = latents[-1]
    costs = [(latents - goal).norm(dim=1)]
    if model.guide is not None:
        costs.append(model.frameskip * model.guide.blocks_to_goal(latents, goal))
    maps = np.full((len(costs), *free.shape), np.nan, np.float32)
    maps[:, free] = torch.stack(costs)[:, :-1].cpu().numpy()
    return {"cost_maps": maps, "map_goal": tworoom.grid_place(np.array(_MAP_GOAL), _MAP_SIDE)}
