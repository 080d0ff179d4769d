"""A summary of a dataset or a model, and a contact sheet of a dataset's episodes."""

import io
import os
from pathlib import Path
from typing import Unpack

import numpy as np
from PIL import Image, ImageDraw, PngImagePlugin

from vlwm import checkpoint
from vlwm.config import ModelConfig, keywords
from vlwm.data.columns import listing
from vlwm.data.dataset import Dataset
from vlwm.data.split import episode_keys
from vlwm.datasets.fetching import may_be_id, recorded_here
from vlwm.datasets.opening import DataLike, open_dataset
from vlwm.errors import VlwmError
from vlwm.model.world_model import WorldModel
from vlwm.runtime.files import require_ours, write_bytes
from vlwm.runtime.sampling import evenly
from vlwm.runtime.threads import on_free_cores

_EPISODES, _FRAMES, _TILE, _GAP, _LABEL = 6, 8, 128, 4, 16
_MARK = "vlwm inspect"


@on_free_cores()
def inspect(
    path: DataLike | WorldModel, *, out: str | os.PathLike[str] | None = None, **reading: Unpack[keywords.Reading]
) -> dict[str, str]:
    """Facts about a dataset or a model, by name. A dataset's contact sheet, of every camera, is drawn to `out`."""
    if isinstance(path, WorldModel):
        return _model_facts(path)
    as_model = None
    if isinstance(path, str | os.PathLike) and names_model(path):
        try:
            return _model_facts(checkpoint.load(path))
        except VlwmError as error:
            if Path(path).expanduser().exists() or not may_be_id(path):
                raise
            as_model = error
    try:
        data = open_dataset(path, **reading)
    except VlwmError as error:
        raise VlwmError(f"{as_model} {error}") if as_model and "As a hub id" in str(error) else error from None
    datasets = [data.view(camera) for camera in data.cameras]
    facts = _dataset_facts(data, datasets)
    if out:
        _save(contact_sheet(datasets), Path(out).expanduser())
        facts["contact sheet"] = str(out)
    return facts


def names_model(name: str | os.PathLike[str]) -> bool:
    path = Path(name).expanduser()
    if path.exists():
        return checkpoint.is_model(path) or (path / "config.json").is_file()
    return (checkpoint.BUNDLED / path.name).is_dir() or (may_be_id(name) and not recorded_here(name))


def _dataset_facts(data: Dataset, views: list[Dataset]) -> dict[str, str]:
    block = ModelConfig().frameskip
    steps, actions = data.lengths - 1, np.concatenate([episode.actions for episode in data])
    facts = {"format": data.format, "task": data.task or "not named"}
    facts["episodes"] = f"{len(data):,}, of which {len(np.unique(episode_keys(data))):,} are distinct"
    if data.skipped:
        facts["left out"] = f"{len(data.skipped):,} broken episodes: {listing(data.skipped, 1000)}"
    facts["rate"] = f"{data.fps:g} frames a second" if data.fps else "not stated"
    facts["steps"] = f"{steps.sum():,}; an episode has {steps.min()} to {steps.max()}, median {np.median(steps):.0f}"
    if (steps < block).any():
        facts["too short"] = f"{(steps < block).sum():,} episodes of fewer than {block} steps, the usual frame skip"
    for view in views:
        kept = (
            "drawn from states"
            if view.stored is None
            else f"one in {view.frame_stride} stored" * (view.frame_stride > 1)
        )
        facts[f"camera {' '.join(view.reading.camera)}".strip()] = (
            f"{view.frame_shape[1]} × {view.frame_shape[0]} px, {kept}".rstrip(", ")
        )
    if data.other_cameras:
        facts["other cameras"] = f"{listing(data.other_cameras)}; not read unless --camera names them"
    facts |= _ranges("action", data.reading.action_column, actions, data.action_names)
    if data.state is not None:
        states = np.concatenate([data.state[episode.rows] for episode in data])
        facts |= _ranges("state", data.reading.state, states, data.state_names)
    shapes = (f"{name} {list(column.shape[1:])}".removesuffix(" []") for name, column in data.columns.items())
    return facts | {"other columns": listing(shapes, 100)}


def _ranges(kind: str, columns: tuple[str, ...], values: np.ndarray, names: tuple[str, ...] | None) -> dict[str, str]:
    facts = {}
    for i, own in enumerate(values.T if len(values) else ()):
        spread = f"{own.min():.4g} to {own.max():.4g}, mean {own.mean():.4g}, deviation {own.std():.4g}"
        label = f"{kind if columns[1:] else columns[0]}[{i}]" + (f" {names[i]}" if names else "")
        facts[label] = spread if np.ptp(own) else f"constant at {own[0]:.4g}"
    return facts


def _model_facts(model: WorldModel) -> dict[str, str]:
    config, robot = model.config.model, model.robot
    encoder = f"{config.backbone} (frozen)" if config.encoder == "backbone" else config.encoder
    ranges = ", ".join(
        f"{low:.4g} to {high:.4g}" for low, high in zip(model.action_low, model.action_high, strict=True)
    )
    return {
        "method": config.method,
        "task": model.provenance.task or "not named",
        "encoder": f"{encoder}, {config.image_size} px to {config.latent_dim} numbers",
        "predictor": f"history of {config.history}, jumps of up to {config.longest_jump} × {config.frameskip} steps",
        "cameras": ", ".join(robot.cameras) or "one",
        "robot's state": ", ".join(robot.state_names or ())
        or (f"{robot.state_dim} numbers" if robot.state_dim else "not read"),
        "rate": f"{robot.fps:g} steps a second" if robot.fps else "not known",
        "parameters": f"{sum(parameter.numel() for parameter in model.parameters()):,}",
        "actions": ranges if model.has_action_statistics else "scale not in the checkpoint; other commands need --data",
        "planners": "guided, " * (model.guide is not None) + "p1, p2, p3",
        "fingerprint": checkpoint.fingerprint(model),
    }


def contact_sheet(datasets: list[Dataset]) -> Image.Image:
    """Evenly spaced episodes down the page, each under all cameras, and from start to end across it."""
    episodes = evenly(len(datasets[0]), max(2, _EPISODES // len(datasets)))
    lines = [(episode, data) for episode in episodes.tolist() for data in datasets]
    sheet = Image.new("RGB", (_GAP + _FRAMES * (_TILE + _GAP), len(lines) * (_TILE + _LABEL + _GAP)), (232, 235, 240))
    pen, top = ImageDraw.Draw(sheet), 0
    for episode, data in lines:
        rows = data[episode].rows[:: data.frame_stride]
        rows = rows[evenly(len(rows), _FRAMES)]
        height, width = (max(1, side * _TILE // max(data.frame_shape)) for side in data.frame_shape)
        for i, (row, frame) in enumerate(zip(rows, data.frames(rows).numpy(), strict=True)):
            camera = data.cameras[0][-12:] * (len(datasets) > 1)
            label = f"step {row - rows[0]}" if i else f"episode {episode} {camera}"
            pen.text((_GAP + i * (_TILE + _GAP), top + 3), label, "black")
            sheet.paste(Image.fromarray(frame).resize((width, height)), (_GAP + i * (_TILE + _GAP), top + _LABEL))
        top += height + _LABEL + _GAP
    return sheet.crop((0, 0, sheet.width, top))


def _save(sheet: Image.Image, path: Path) -> None:
    """Only an earlier contact sheet is replaced."""
    mark = PngImagePlugin.PngInfo()
    mark.add_text("Software", _MARK)
    require_ours(path, _MARK, "contact sheet")
    sheet.save(buffer := io.BytesIO(), "PNG", pnginfo=mark, compress_level=3)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(path, buffer.getbuffer())
