"""A training run: its folder, its split and its stages."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from vlwm import checkpoint, distributed, records
from vlwm.config import Hardware, RunConfig
from vlwm.console import note
from vlwm.data.corpus import Corpus, Segments
from vlwm.data.dataset import Dataset
from vlwm.data.split import make_split
from vlwm.datasets import DataLike, open_dataset
from vlwm.devices import resolve_device, resolve_dtype
from vlwm.errors import require
from vlwm.files import differences, write_json
from vlwm.model.encoders import ViTEncoder
from vlwm.model.world_model import Provenance, WorldModel
from vlwm.presets import default_preset, get_preset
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

    `settings` change the preset by name, as in `steps=500`; those of `Hardware` may be among them.
    """
    hardware = Hardware.taken_from(settings)
    distributed.start()
    device = resolve_device(hardware.device)
    preset = preset or default_preset(device.type)
    if "backbone" in settings:
        settings.setdefault("encoder", "backbone")
    config = get_preset(preset).updated(**settings)
    size, ranks = config.optim.batch_size, distributed.ranks()
    require(size % ranks == 0, f"batch_size is {size}; {ranks} ranks need a multiple of {ranks}.")
    datasets = [open_dataset(item) for item in ([data] if isinstance(data, str | os.PathLike | Dataset) else data)]
    require(datasets, "Give at least one dataset to train on.")
    folder = Path(out)
    with torch.random.fork_rng([]):
        torch.manual_seed(config.optim.seed)
        model, stages = prepare(datasets, config, device, hardware, folder)
        with distributed.claimed(folder):
            distributed.on_leader(lambda: _claim(folder, preset, config, datasets))
            if (folder / records.MODEL / checkpoint.DESCRIPTION).exists():
                note(f"{folder} is already trained.")
            else:
                Trainer(model, folder, resolve_dtype(hardware.precision, device)).run(stages)
                distributed.on_leader(lambda: checkpoint.save(model, folder / records.MODEL))
                (folder / records.FEATURES).unlink(missing_ok=True)
    return checkpoint.load(folder, str(device))


def prepare(
    datasets: list[Dataset], config: RunConfig, device: torch.device, hardware: Hardware, folder: Path = Path()
) -> tuple[WorldModel, list[Stage]]:
    """A new model on the device, and the stages that train it."""
    tasks = {dataset.simulated.task for dataset in datasets if dataset.simulated}
    require(len(tasks) <= 1, f"The datasets are of different tasks: {', '.join(sorted(tasks))}.")
    split = make_split(datasets, config.data)
    frozen, pretrained = config.model.encoder == "parts", config.model.encoder == "backbone"
    cache_bytes = 0 if frozen or pretrained else int(hardware.cache_gb * 1e9)  # those read each frame once
    corpus = Corpus(datasets, config.model.image_size, device, cache_bytes, config.data.draw_frames)
    frameskip = config.model.frameskip
    train, validation = (
        Segments(corpus, keys, config.data.segment_frames, frameskip) for keys in (split.train, split.validation)
    )
    for name, segments in (("training", train), ("validation", validation)):
        require(len(segments), f"No {name} episode has the {frameskip} steps of one action block.")
        if segments.too_short:
            note(f"Left out {segments.too_short} {name} episodes of fewer than {frameskip} steps.")
    provenance = Provenance(task=min(tasks, default=None), train_keys=split.train, validation_keys=split.validation)
    model = WorldModel(config, corpus.actions.shape[1], provenance)
    model.fit_actions(corpus.actions[train.action_rows])
    model.to(device)
    if hardware.compile and isinstance(model.encoder, ViTEncoder):
        model.encoder.compile_layers()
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
    fingerprints = [dataset.fingerprint for dataset in datasets]
    if path.exists():
        old = records.read_run(folder)
        changed = differences(
            RunConfig().flat() | old["settings"] | {"data": [item["fingerprint"] for item in old["data"]]},
            config.flat() | {"data": fingerprints},
        )
        require(not changed, f"{folder} holds a different run ({changed}); choose another --out.")
    else:
        taken = [name for name in (records.MODEL, records.METRICS, records.RESUME) if (folder / name).exists()]
        require(not taken, f"{folder} already has {' and '.join(taken)}; choose another --out.")
    # Relative paths keep working when a run and its data move together.
    paths = [os.path.relpath(Path(dataset.name).resolve(), folder.resolve()) for dataset in datasets]
    data = [{"path": p, "fingerprint": f} for p, f in zip(paths, fingerprints, strict=True)]
    write_json(path, {"format": records.RUN_FORMAT, "preset": preset, "data": data, "settings": config.flat()})
