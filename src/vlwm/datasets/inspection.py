"""A summary of a dataset or a model, and a contact sheet of a dataset's episodes."""

import io
import os
from pathlib import Path
from typing import Unpack

import numpy as np
from PIL import Image, ImageDraw, PngImagePlugin

from vlwm import checkpoint
from vlwm.checkpoint import hub
from vlwm.config import ModelConfig, ReadConfig, keywords
from vlwm.data.dataset import Dataset
from vlwm.data.split import episode_keys
from vlwm.datasets.opening import DataLike, open_cameras
from vlwm.model.world_model import WorldModel
from vlwm.runtime.files import require_ours, write_bytes

_EPISODES, _FRAMES, _TILE, _GAP, _LABEL = 6, 8, 128, 4, 16
_MARK = "vlwm inspect"


def inspect(
    path: DataLike | WorldModel, *, out: str | os.PathLike[str] | None = None, **reading: Unpack[keywords.Reading]
) -> dict[str, str]:
    """Facts about a dataset or a model, by name. A dataset's contact sheet, of every camera, is drawn to `out`."""
    if isinstance(path, WorldModel) or (isinstance(path, str | os.PathLike) and names_model(path)):
        return _model_facts(checkpoint.load(path))
    format, datasets = open_cameras(path, ReadConfig().updated(**reading))
    facts = {"format": format} | _dataset_facts(datasets)
    if out:
        _save(contact_sheet(datasets), Path(out))
        facts["contact sheet"] = str(out)
    return facts


def names_model(name: str | os.PathLike[str]) -> bool:
    path = Path(name)
    if path.exists():
        return checkpoint.is_model(path) or (path / "config.json").is_file()
    return (checkpoint.BUNDLED / path.name).is_dir() or (
        hub.is_id(str(name)) and path.suffix not in (".h5", ".npz", ".zarr", ".lance")
    )


def _dataset_facts(datasets: list[Dataset]) -> dict[str, str]:
    data, block = datasets[0], ModelConfig().frameskip
    steps, actions = data.lengths - 1, np.concatenate([episode.actions for episode in data])
    facts = {"task": data.task or "not named"}
    facts["episodes"] = f"{len(data):,}, of which {len(np.unique(episode_keys(data))):,} are distinct"
    facts["steps"] = f"{steps.sum():,}; an episode has {steps.min()} to {steps.max()}, median {np.median(steps):.0f}"
    if (steps < block).any():
        facts["too short"] = f"{(steps < block).sum():,} episodes of fewer than {block} steps, the usual frame skip"
    for view in datasets:
        kept = (
            "drawn from states"
            if view.stored is None
            else f"one in {view.frame_stride} stored" * (view.frame_stride > 1)
        )
        facts[f"camera {view.reading.camera}".strip()] = (
            f"{view.frame_shape[1]} × {view.frame_shape[0]} px, {kept}".rstrip(", ")
        )
    for i, values in enumerate(actions.T if len(actions) else ()):
        spread = f"{values.min():.4g} to {values.max():.4g}, mean {values.mean():.4g}, deviation {values.std():.4g}"
        facts[f"{data.reading.action_column}[{i}]"] = spread if np.ptp(values) else f"constant at {values[0]:.4g}"
    facts["other columns"] = (
        ", ".join(f"{name} {list(column.shape[1:])}".removesuffix(" []") for name, column in data.columns.items())
        or "none"
    )
    return facts


def _model_facts(model: WorldModel) -> dict[str, str]:
    config = model.config.model
    encoder = f"{config.backbone} (frozen)" if config.encoder == "backbone" else config.encoder
    ranges = ", ".join(
        f"{low:.4g} to {high:.4g}" for low, high in zip(model.action_low, model.action_high, strict=True)
    )
    return {
        "method": config.method,
        "task": model.provenance.task or "not named",
        "encoder": f"{encoder}, {config.image_size} px to {config.latent_dim} numbers",
        "predictor": f"history of {config.history}, jumps of up to {config.longest_jump} × {config.frameskip} steps",
        "parameters": f"{sum(parameter.numel() for parameter in model.parameters()):,}",
        "actions": ranges if model.has_action_statistics else "scale not in the checkpoint; other commands need --data",
        "planners": "guided, " * (model.guide is not None) + "p1, p2, p3",
        "fingerprint": checkpoint.fingerprint(model),
    }


def contact_sheet(datasets: list[Dataset]) -> Image.Image:
    """Evenly spaced episodes down the page, each under all cameras, and from start to end across it."""
    episodes = np.unique(np.linspace(0, len(datasets[0]) - 1, max(2, _EPISODES // len(datasets))).astype(int))
    lines = [(episode, data) for episode in episodes.tolist() for data in datasets]
    sheet = Image.new("RGB", (_GAP + _FRAMES * (_TILE + _GAP), len(lines) * (_TILE + _LABEL + _GAP)), (232, 235, 240))
    pen, top = ImageDraw.Draw(sheet), 0
    for episode, data in lines:
        rows = data[episode].rows[:: data.frame_stride]
        rows = rows[np.unique(np.linspace(0, len(rows) - 1, _FRAMES).astype(int))]
        height, width = (max(1, side * _TILE // max(data.frame_shape)) for side in data.frame_shape)
        for i, (row, frame) in enumerate(zip(rows, data.frames(rows).numpy(), strict=True)):
            camera = data.reading.camera[-12:] * (len(datasets) > 1)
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
