"""A training run: its folder, its split and its stages."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import torch

from vlwm import checkpoint
from vlwm.config import DashboardConfig, Hardware, ReadConfig, RunConfig, keywords
from vlwm.data.alignment import require_varied_actions
from vlwm.data.corpus import Corpus, Segments
from vlwm.data.dataset import Dataset
from vlwm.data.split import make_split, shuffled_split
from vlwm.datasets.opening import DataLike, for_robot, open_datasets
from vlwm.errors import require
from vlwm.model.encoders import encoder_class
from vlwm.model.encoders.backbone import BackboneEncoder
from vlwm.model.sizes import least_training_bytes
from vlwm.model.stage import Stage
from vlwm.model.world_model import WorldModel
from vlwm.runs import records
from vlwm.runs.run import Run
from vlwm.runtime import distributed
from vlwm.runtime.console import note
from vlwm.runtime.devices import require_memory, resolve_device, resolve_dtype
from vlwm.training.calibration import calibrate, fit_habits
from vlwm.training.dashboards import dashboards
from vlwm.training.dynamics import DynamicsStage
from vlwm.training.guidance import GuideStage
from vlwm.training.imitation import ImitationStage
from vlwm.training.inputs import CachedFeatures, CameraEpisodes, Inputs
from vlwm.training.latents import LatentTable
from vlwm.training.lineage import inherited_split, provenance_of, robot_of
from vlwm.training.loop import Trainer
from vlwm.training.recipe import configured, fitted_to


def fit(
    data: DataLike | Sequence[DataLike],
    out: str | os.PathLike[str],
    preset: str | None = None,
    **settings: Unpack[keywords.Training],
) -> tuple[WorldModel, Dataset, Corpus]:
    """`vlwm.train` without the checks that follow it. Returns the model, the first dataset and the frames read."""
    keywords.check(settings, keywords.Training)
    run, preset, typed, hardware = Run.at(out), preset or "cpu", RunConfig.given(settings), Hardware.of(settings)
    distributed.start()
    device, config = resolve_device(hardware.device), configured(preset, typed, run.begun)
    size, ranks = config.optim.batch_size, distributed.ranks()
    require(size % ranks == 0, f"batch_size is {size}; {ranks} ranks need a multiple of {ranks}.")
    needed = least_training_bytes(config, device, resolve_dtype(hardware.precision, device), ranks)
    require_memory(needed, "Training at these sizes", "Use a smaller --batch-size, --image-size or model.", device)
    datasets = open_datasets(data, ReadConfig.of(settings))
    require_varied_actions(datasets)
    if config.optim.init:
        robot = checkpoint.load(config.optim.init).robot
        datasets = [for_robot(dataset, robot) for dataset in datasets]
    if not run.begun:
        config = fitted_to(datasets, config, typed)
    shuffled = bool(run.begun and run.begun["shuffled_split"])
    with torch.random.fork_rng([]):
        torch.manual_seed(config.optim.seed)
        model, stages, sources = prepare(datasets, config, device, hardware, run.folder, shuffled)
        corpus, began = sources[0].corpus, time.perf_counter()
        with run.writing(*datasets):
            distributed.on_leader(lambda: run.claim(preset, typed, config, datasets))
            if run.is_trained:
                note(f"{run.folder} is already trained.")
            else:
                with dashboards(DashboardConfig.of(settings), run.folder, config) as listener:
                    Trainer(model, run.folder, resolve_dtype(hardware.precision, device), listener).run(stages)
                calibrate(model.eval(), *sources)
                distributed.on_leader(lambda: checkpoint.save(model, run / records.MODEL))
                distributed.on_leader(lambda: (run / records.FEATURES).unlink(missing_ok=True))
                seconds = time.perf_counter() - began
                note(f"Training took {seconds:.0f} s, and waited for data {corpus.waited / seconds:.0%} of that time.")
    return checkpoint.load(run.folder, str(device)), datasets[0], corpus


def prepare(
    datasets: list[Dataset],
    config: RunConfig,
    device: torch.device,
    hardware: Hardware,
    folder: Path = Path(),
    shuffled: bool = False,
) -> tuple[WorldModel, list[Stage], tuple[Segments, Segments, LatentTable | None]]:
    """A new model on the device, the stages that train it, and what then calibrates it."""
    tasks = {dataset.simulated.task for dataset in datasets if dataset.simulated}
    require(len(tasks) <= 1, f"The datasets are of different tasks: {', '.join(sorted(tasks))}.")
    split = (shuffled_split if shuffled else make_split)(datasets, config.data, config.model.frameskip)
    parent = checkpoint.load(config.optim.init) if config.optim.init else None
    if parent:
        split = inherited_split(datasets, split, parent.provenance)
    kind = encoder_class(config.model)
    frozen, pretrained = kind.learns_alone(), issubclass(kind, BackboneEncoder)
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
    robot = parent.robot if parent else robot_of(corpus)
    model = WorldModel(config, corpus.actions.shape[1], provenance_of(datasets, split, parent), robot)
    if parent:
        require(
            parent.action_dim == model.action_dim, f"The --init model takes actions of {parent.action_dim} numbers."
        )
        parent.require_action_statistics()
        model.load_state_dict(parent.state_dict())
    fit_habits(model, train, fine_tunes=parent is not None)
    model.to(device)
    inputs = Inputs(model, train, validation)
    if pretrained:
        dtype = resolve_dtype(hardware.precision, device)
        inputs = CachedFeatures(model, train, validation, folder / records.FEATURES, dtype)
    latents = LatentTable(inputs)
    stages: list[Stage] = []
    for camera, encoder in enumerate([] if parent else model.encoders):
        own, held_out = (CameraEpisodes(model, part, camera) for part in (train, validation))
        for stage in encoder.stages(own, held_out, config.optim):
            stage.name += f" {camera + 1}" * (camera > 0)
            stages.append(stage)
    stages.append(DynamicsStage(model, train, validation, inputs, latents if frozen else None))
    if model.guide is not None:
        fitting = ImitationStage if config.guide.imitate else GuideStage
        stages.append(fitting(model, train, validation, latents, stages[-1].steps))
    return model, stages, (train, validation, latents if frozen or model.guide else None)
