"""A training run: its folder, its split and its stages."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vlwm import checkpoint
from vlwm.config import DashboardConfig, Hardware, ReadConfig, RunConfig
from vlwm.config.presets import default_preset, for_encoder, get_preset
from vlwm.data.corpus import Corpus, Segments
from vlwm.data.dataset import Dataset
from vlwm.data.split import make_split, with_action_keys
from vlwm.datasets.opening import DataLike, open_dataset
from vlwm.errors import require
from vlwm.model.sizes import least_training_bytes
from vlwm.model.world_model import Provenance, WorldModel
from vlwm.runs import records
from vlwm.runtime import distributed
from vlwm.runtime.console import note
from vlwm.runtime.devices import require_memory, resolve_device, resolve_dtype
from vlwm.runtime.files import differences, write_json
from vlwm.training.dashboards import dashboards
from vlwm.training.dynamics import DynamicsStage
from vlwm.training.guidance import GuideStage
from vlwm.training.inputs import CachedFeatures, Inputs
from vlwm.training.latents import LatentTable
from vlwm.training.loop import Stage, Trainer
from vlwm.training.perception import PerceptionStage


def train(
    data: DataLike | Sequence[DataLike],
    out: str | os.PathLike[str],
    preset: str | None = None,
    **settings: Any,
) -> WorldModel:
    """Train on one dataset or several, into the run folder `out`. The same call again resumes.

    `settings` change the preset by name, as in `steps=500`. Those of `Hardware`, `ReadConfig` and
    `DashboardConfig` may be among them.
    """
    hardware, reading = Hardware.taken_from(settings), ReadConfig.taken_from(settings)
    logging = DashboardConfig.taken_from(settings)
    distributed.start()
    device = resolve_device(hardware.device)
    preset = preset or default_preset(device.type)
    config = _configured(preset, settings)
    size, ranks = config.optim.batch_size, distributed.ranks()
    require(size % ranks == 0, f"batch_size is {size}; {ranks} ranks need a multiple of {ranks}.")
    needed = least_training_bytes(config, device.type == "cuda", ranks)
    require_memory(needed, "Training at these sizes", "Use a smaller --batch-size, --image-size or model.", device)
    items = [data] if isinstance(data, str | os.PathLike | Mapping | Dataset) else data
    datasets = [open_dataset(item, **reading.flat()) for item in items]
    require(datasets, "Give at least one dataset to train on.")
    folder = Path(out)
    with torch.random.fork_rng([]):
        torch.manual_seed(config.optim.seed)
        model, stages = prepare(datasets, config, device, hardware, folder)
        if "encoder" not in settings and isinstance(stages[0], PerceptionStage) and stages[0].camera_moves():
            note("Most of the picture changes, so the conv encoder is used in place of parts.")
            config = _configured(preset, settings | {"encoder": "conv"})
            model, stages = prepare(datasets, config, device, hardware, folder)
        with distributed.claimed(folder, records.MODEL):
            distributed.on_leader(lambda: _claim(folder, preset, config, datasets))
            if (folder / records.MODEL / checkpoint.DESCRIPTION).exists():
                note(f"{folder} is already trained.")
            else:
                with dashboards(logging, folder, config) as listener:
                    Trainer(model, folder, resolve_dtype(hardware.precision, device), listener).run(stages)
                distributed.on_leader(lambda: checkpoint.save(model, folder / records.MODEL))
                (folder / records.FEATURES).unlink(missing_ok=True)
    return checkpoint.load(folder, str(device))


def _configured(preset: str, settings: dict[str, Any]) -> RunConfig:
    config = get_preset(preset)
    encoder = settings.get("encoder", "backbone" if "backbone" in settings else config.model.encoder)
    config = for_encoder(config, encoder).updated(**settings | {"encoder": encoder})
    if Path(config.model.backbone).is_dir():  # so that the model loads from any working folder
        config = config.updated(backbone=str(Path(config.model.backbone).resolve()))
    return config


def prepare(
    datasets: list[Dataset], config: RunConfig, device: torch.device, hardware: Hardware, folder: Path = Path()
) -> tuple[WorldModel, list[Stage]]:
    """A new model on the device, and the stages that train it."""
    tasks = {dataset.simulated.task for dataset in datasets if dataset.simulated}
    require(len(tasks) <= 1, f"The datasets are of different tasks: {', '.join(sorted(tasks))}.")
    split = make_split(datasets, config.data, config.model.frameskip)
    frozen, pretrained = config.model.encoder == "parts", config.model.encoder == "backbone"
    size, cache_bytes = config.model.image_size, int(hardware.cache_gb * 1e9)
    corpus = Corpus(datasets, size, device, cache_bytes, config.data.draw_frames, once=frozen or pretrained)
    frameskip = config.model.frameskip
    train, validation = (
        Segments(corpus, keys, config.data.segment_frames, frameskip) for keys in (split.train, split.validation)
    )
    if short := (corpus.lengths <= frameskip).sum():
        note(f"Left out {short} of {len(corpus.lengths)} episodes, which have fewer than {frameskip} steps.")
    for name, segments in (("training", train), ("validation", validation)):
        require(len(segments), f"No {name} episode has the {frameskip} steps of one action block.")
    task, first = min(tasks or {dataset.task for dataset in datasets if dataset.task}, default=None), datasets[0]
    provenance = Provenance(
        task=task,
        train_keys=with_action_keys(datasets, split.train),
        validation_keys=with_action_keys(datasets, split.validation),
        scene=first.thumbnail(np.flatnonzero(np.isin(corpus.keys[: len(first)], split.train))),
    )
    model = WorldModel(config, corpus.actions.shape[1], provenance)
    model.fit_actions(corpus.actions[train.action_rows])
    model.to(device)
    inputs = Inputs(model, train, validation)
    if pretrained:
        dtype = resolve_dtype(hardware.precision, device)
        inputs = CachedFeatures(model, train, validation, folder / records.FEATURES, dtype)
    latents = LatentTable(inputs)
    stages: list[Stage] = [PerceptionStage(model, train, validation)] if frozen else []
    stages.append(DynamicsStage(model, train, validation, inputs, latents if frozen else None))
    if model.guide is not None:
        stages.append(GuideStage(model, train, validation, latents, stages[-1].steps))
    return model, stages


def _claim(folder: Path, preset: str, config: RunConfig, datasets: list[Dataset]) -> None:
    """Record what the run is, or check that the run already there is the same one."""
    path = folder / records.CONFIG
    data = [_entry(dataset, folder) for dataset in datasets]
    work = [
        name for name in (records.MODEL, records.RESUME, records.FEATURES, records.METRICS) if (folder / name).exists()
    ]
    if path.exists():
        old = records.read_run(folder)
        # Release 0.1.0 kept no fingerprint of the frames.
        marks = {"data": "fingerprint"} | ({"frames": "frames"} if "frames" in old["data"][0] else {})
        before, now = (
            {name: [item[key] for item in items] for name, key in marks.items()} for items in (old["data"], data)
        )
        changed = differences(RunConfig().flat() | old["settings"] | before, config.flat() | now)
        require(not (changed and work), f"{folder} holds a different run ({changed}); choose another --out.")
    else:
        require(not work, f"{folder} already has {' and '.join(work)}; choose another --out.")
    write_json(path, {"format": records.RUN_FORMAT, "preset": preset, "data": data, "settings": config.flat()})


def _entry(dataset: Dataset, folder: Path) -> dict[str, Any]:
    return {
        # A relative path keeps working when a run and its data move together.
        "path": dataset.path and os.path.relpath(dataset.path, folder.resolve()),
        "fingerprint": dataset.fingerprint,
        "frames": dataset.frames_fingerprint,
        "reading": dataset.reading.flat(),
    }
