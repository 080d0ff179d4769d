"""From a preset, the settings that were typed and the data, to everything that decides a run."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vlwm import checkpoint
from vlwm.config import GuideConfig, ModelConfig, RunConfig
from vlwm.config.presets import get_preset
from vlwm.config.search import GuidedConfig
from vlwm.data.dataset import Dataset
from vlwm.errors import require
from vlwm.model.encoders import encoder_class
from vlwm.model.encoders.base import ENCODERS
from vlwm.runtime.console import note
from vlwm.runtime.sampling import evenly

_FINE_TUNING_RATE = 1 / 3
_LEAST_UPDATES, _BLOCKS_PER_UPDATE = 1000, 3
_BLOCK_SECONDS, _BLOCK_CHANGE = (0.35, 0.6), 0.15  # of the change in two seconds
_GUIDE_SHAPE = {"imitate", "lookahead", "modes", "prior_width", "prior_depth", "distance_width", "distance_depth"}


def configured(preset: str, given: Mapping[str, Any], begun: Mapping[str, Any] | None = None) -> RunConfig:
    """A run that has `begun` keeps the settings that it was not given, whatever today's defaults are."""
    usual, typed = get_preset(preset), dict(given)
    for name in typed.keys() & {"backbone", "init"}:
        if typed[name] and (folder := Path(typed[name]).expanduser()).is_dir():
            typed[name] = str(folder.resolve())  # so that it is found from any working folder
    if begun and begun["preset"] == preset:
        usual = usual.updated(
            **begun["settings"] | {k: usual.flat()[k] for k in begun["typed"] or () if k not in typed}
        )
        return usual.updated(**typed)
    if typed.keys() >= usual.flat().keys():  # a whole recipe, such as one of the study's
        return usual.updated(**typed)
    if typed.get("init"):
        usual = _for_fine_tuning(usual, typed)
    else:
        name = typed.get("encoder", "backbone" if "backbone" in typed else usual.model.encoder)
        if name != usual.model.encoder:
            encoder = encoder_class(ModelConfig(encoder=name))
            usual = usual.updated(**encoder.defaults(usual), encoder=name)
    model = usual.model.updated(**ModelConfig.given(typed))
    # The longest jump must meet a full history.
    frames = model.history + model.longest_jump
    usual = usual.updated(**{"steps": 0} if "epochs" in typed else {})
    config = usual.updated(**{"segment_frames": max(frames, usual.data.segment_frames)} | typed)
    require(
        config.data.segment_frames >= frames,
        f"segment_frames is {config.data.segment_frames}; a history of {model.history} and a jump of "
        f"{model.longest_jump} need {frames}. Leave it out, and it is chosen to fit.",
    )
    for name, reason in _idle(config).items():
        require(typed.get(name, usual.flat()[name]) == usual.flat()[name], f"{name} has no effect {reason}.")
    return config


def _for_fine_tuning(usual: RunConfig, typed: Mapping[str, Any]) -> RunConfig:
    old = checkpoint.load(typed["init"]).config
    fixed = old.model.flat() | {name: value for name, value in old.guide.flat().items() if name in _GUIDE_SHAPE}
    for name in fixed.keys() & typed.keys():
        require(typed[name] == fixed[name], f"{name} is {fixed[name]} in the model given by --init; leave it out.")
    has_guide = bool(typed.get("guide_ratio", old.guide.guide_ratio))
    require(has_guide == bool(old.guide.guide_ratio), "--init can neither add a guide nor drop one.")
    # A model that was itself fine-tuned already has the lower rate.
    rate = old.optim.learning_rate * (1 if old.optim.init else _FINE_TUNING_RATE)
    return old.updated(learning_rate=rate, keep_best=usual.optim.keep_best)


def _idle(config: RunConfig) -> dict[str, str]:
    """The settings that this run never reads, and why."""
    encoder, objective = encoder_class(config.model), config.objective
    sigreg = ("sigreg_start", "sigreg_directions")
    others = set().union(*(other.own_settings for other in ENCODERS.values())) - encoder.own_settings
    cases = {
        "while --steps is above 0": (config.optim.steps, ["epochs"]),
        "without --target ema": (objective.target != "ema", ["ema_decay"]),
        "with --sigreg-weight 0": (not objective.sigreg_weight, sigreg),
        "on lewm, which predicts one step": (config.model.method == "lewm", ["curriculum", "horizons"]),
        "with --guide-ratio 0": (
            not config.guide.guide_ratio,
            {*GuideConfig().flat(), *GuidedConfig().flat()} - {"guide_ratio"},
        ),
        "with --no-hold-out": (not config.data.hold_out, ["test_share"]),
        f"on the {config.model.encoder} encoder": (
            True,
            others - ({"perception_steps"} if encoder.learns_alone() else set()),
        ),
        f"on the {config.model.encoder} encoder, which is frozen while the predictor learns": (
            encoder.learns_alone(),
            ["target", "ema_decay", "sigreg_weight", *sigreg],
        ),
        "with --init, which keeps the encoder": (config.optim.init, ["perception_steps"]),
    }
    return {name: reason for reason, (holds, names) in cases.items() if holds for name in names}


def fitted_to(datasets: Sequence[Dataset], config: RunConfig, typed: Collection[str]) -> RunConfig:
    """With the block length that suits the data, and no more updates than so much data can use."""
    if datasets[0].state is not None and config.model.encoder == "keypoints" and not config.optim.init:
        config = config.updated(
            **{name: value for name, value in _for_robots(datasets[0], config).items() if name not in typed}
        )
    if "frameskip" not in typed and not config.optim.init and (steps := _block_length(datasets[0])):
        config = config.updated(frameskip=steps)
        note(f"A block is {steps} steps, {steps / (datasets[0].fps or 1):.2g} s.")
    if "steps" not in typed and config.optim.keep_best:
        blocks = sum(int(dataset.lengths.sum()) for dataset in datasets) // config.model.frameskip
        config = config.updated(steps=min(config.optim.steps, max(_LEAST_UPDATES, blocks // _BLOCKS_PER_UPDATE)))
    return config


def _for_robots(dataset: Dataset, config: RunConfig) -> dict[str, Any]:
    """The keypoints' recipe for recordings with the robot's own joints."""
    most = {"perception_steps": 2200, "batch_size": 128, "guide_batch": 512, "prior_width": 128}
    finer = config.model.image_size == 64 and min(dataset.frames(dataset.offsets[:1]).shape[1:3]) >= 96
    return {name: min(value, config.flat()[name]) for name, value in most.items()} | {
        "image_size": 96 if finer else config.model.image_size,
        "keypoints": 5,
        "knocked_share": 0.7,
        "curriculum": False,
        "imitate": True,
        "stray": 0.5,
        "modes": 1,
        "samples": 8,
        "caution": 4.0,
    }


def _block_length(dataset: Dataset) -> int | None:
    """The steps in which the picture changes noticeably, if the data says how long a step is."""
    if not dataset.fps or dataset.frame_stride > 1:
        return None
    episodes = evenly(len(dataset), 6).tolist()
    clips = [dataset.frames(dataset[episode].rows[:600], 16).float() for episode in episodes]
    longest = max(map(len, clips)) - 1
    least, most = (int(np.clip(round(s * dataset.fps), 1, min(100, max(1, longest // 6)))) for s in _BLOCK_SECONDS)

    def change(gap: int) -> float:
        return float(np.mean([(clip[gap:] - clip[:-gap]).square().mean() for clip in clips if len(clip) > gap] or 0))

    enough = _BLOCK_CHANGE * change(max(1, min(round(2 * dataset.fps), longest // 2)))
    return next((gap for gap in range(least, most) if change(gap) >= enough), most)
