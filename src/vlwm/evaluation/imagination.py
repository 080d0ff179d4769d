"""What a model imagines: its open-loop predictions, decoded, and its cost over TwoRoom's floor."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vlwm.config import DecoderConfig
from vlwm.datasets.opening import DataLike
from vlwm.errors import require
from vlwm.evaluation.decoding import fit_decoder, read_decoder, save_decoder
from vlwm.evaluation.run import default_folder
from vlwm.evaluation.subject import Subject
from vlwm.model.decoder import Decoder
from vlwm.runs import records
from vlwm.runs.records import Imagined
from vlwm.runtime.files import differences, exclusive
from vlwm.tasks import tworoom

_MOST_STRETCHES = 64
_MAP_SIDE, _MAP_GOAL = 40, (170.0, 160.0)


def imagine(
    model: str | os.PathLike[str],
    data: DataLike | None = None,
    *,
    steps: int = 100,
    stretches: int = 3,
    out: str | os.PathLike[str] | None = None,
    device: str = "auto",
    **settings: Any,
) -> Imagined:
    """Decode the model's predictions of held-out stretches, each from one frame and the recorded actions.

    The stretches are drawn at random, and are the same for all models that share a split. The decoder is fitted
    on the first call; it and the result are kept in `out`. `settings` are those of `DecoderConfig` and `ReadConfig`.
    """
    require(1 <= stretches <= _MOST_STRETCHES, f"stretches is {stretches}; choose 1 to {_MOST_STRETCHES}.")
    typed = settings.keys() & DecoderConfig().flat()
    config = DecoderConfig.taken_from(settings)
    subject = Subject.open(model, data, device, settings)
    rows, folder = subject.stretches(steps, stretches), Path(out) if out else default_folder(model)
    with exclusive(folder), torch.no_grad():
        decoder, latents = _decoder(subject, config, typed, folder), subject.latents(rows)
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
        records.write_imagined(folder, imagined)
    return imagined


def _decoder(subject: Subject, config: DecoderConfig, typed: set[str], folder: Path) -> Decoder:
    """The one in `folder` serves, unless it is of another model or data, or differs in a `typed` setting."""
    identity = {name: str(value) for name, value in (subject.labels() | config.flat()).items()}
    if not (folder / records.DECODER).exists():
        with torch.enable_grad():
            save_decoder(fit_decoder(subject, config), folder, identity)
    decoder, saved = read_decoder(folder)
    changed = differences(saved, saved | {name: identity[name] for name in ("model", "data", *typed)})
    require(not changed, f"{folder} holds a different decoder ({changed}); choose another --out.")
    return decoder


def _cost_maps(subject: Subject) -> dict[str, Any]:
    """Each planner's measure of the way to one goal, from every place on the floor."""
    model, simulated = subject.model, subject.dataset.simulated
    if simulated is None or simulated.task != tworoom.TwoRoom.name:
        return {}
    places = tworoom.floor_grid(_MAP_SIDE)
    free, size = ~np.isnan(places[..., 0]), subject.dataset.size_for(model.config.model.image_size)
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
