"""Every setting, documented once. Names are unique across sections, so each is one flag and one keyword."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self, get_args, get_origin

from vlwm.errors import require

Precision = Literal["auto", "float32", "bfloat16"]
Part = Literal["table1", "table2", "table3", "figure3", "drift", "backbone"]


def setting(default: Any, about: str, low: float = -math.inf, high: float = math.inf) -> Any:
    """A dataclass field with its help text and, for a number, its inclusive limits."""
    return field(default=default, metadata={"about": about, "limits": (low, high)})


@dataclass(frozen=True, kw_only=True)
class Settings:
    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            if get_origin(spec.type) is Literal:
                choices = get_args(spec.type)
                require(value in choices, f"{spec.name} is {value!r}; choose one of {', '.join(choices)}.")
            elif spec.type in (int, float):
                low, high = spec.metadata["limits"]
                kind = "a whole number" if spec.type is int else "a number"
                span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
                require(
                    isinstance(value, int | spec.type) and math.isfinite(value) and low <= value <= high,
                    f"{spec.name} is {value!r}; choose {kind} {span}.",
                )

    @classmethod
    def taken_from(cls, settings: dict[str, Any]) -> Self:
        """This section, built from its own entries of `settings`, which are removed from it."""
        return cls(**{spec.name: settings.pop(spec.name) for spec in fields(cls) if spec.name in settings})

    def flat(self) -> dict[str, Any]:
        """Every setting of this section and those inside it, by name."""
        values: dict[str, Any] = {}
        for spec in fields(self):
            value = getattr(self, spec.name)
            values |= value.flat() if isinstance(value, Settings) else {spec.name: value}
        return values

    def updated(self, **changes: Any) -> Self:
        """A copy with settings changed by name, in whichever section holds them."""
        unknown = changes.keys() - self.flat().keys()
        require(not unknown, f"Unknown setting: {', '.join(sorted(unknown))}.")
        own = {}
        for spec in fields(self):
            value = getattr(self, spec.name)
            if isinstance(value, Settings):
                own[spec.name] = value.updated(**{k: changes[k] for k in changes.keys() & value.flat()})
            elif spec.name in changes:
                own[spec.name] = changes[spec.name]
        return replace(self, **own)

    def changes_from(self, usual: Self, ignored: Collection[str] = ()) -> str:
        """The settings that differ from `usual`, as a suffix for a label."""
        before = usual.flat()
        changed = {k: v for k, v in self.flat().items() if v != before[k] and k not in ignored}
        return "".join(f"-{name}={value}" for name, value in changed.items())


@dataclass(frozen=True, kw_only=True)
class ModelConfig(Settings):
    """The architecture. Defaults are the paper's (App. C)."""

    method: Literal["vlwm", "lewm"] = setting("vlwm", "Variable-length predictor, or the one-step baseline.")
    encoder: Literal["vit", "conv", "parts", "backbone"] = setting(
        "vit",
        "ViT-Tiny; a small convolutional network; for a fixed camera, moments of the moving parts; "
        "or a head on a frozen pretrained network.",
    )
    backbone: str = setting("facebook/dinov2-small", "That network's hub id or folder. Implies --encoder backbone.")
    image_size: int = setting(224, "Side in pixels to which the model resizes every frame.", 16, 1024)
    latent_dim: int = setting(192, "Size of a latent state.", 2, 4096)
    channels: int = setting(16, "Width of the conv encoder's first layer.", 1, 512)
    slots: int = setting(8, "Most parts that the parts encoder tells apart.", 1, 64)
    frameskip: int = setting(5, "Environment steps in one action block.", 1, 100)
    history: int = setting(3, "Most state tokens that the predictor reads (L).", 1, 16)
    max_jump: int = setting(5, "Most action blocks in one prediction (K_max).", 1, 64)
    width: int = setting(192, "Size of a predictor token.", 4, 4096)
    depth: int = setting(6, "Predictor layers.", 1, 48)
    heads: int = setting(16, "Attention heads in the predictor.", 1, 64)
    head_dim: int = setting(64, "Size of an attention head.", 1, 256)
    mlp_dim: int = setting(2048, "Hidden size of the predictor's feed-forward layers.", 1, 16384)
    projector_dim: int = setting(2048, "Hidden size of the projectors; 0 makes them linear.", 0, 16384)
    dropout: float = setting(0.1, "Dropout in the predictor.", 0, 0.9)
    residual: bool = setting(False, "Predict the change of latent, and add the state to each action token.")

    def __post_init__(self) -> None:
        super().__post_init__()
        multiple = {"vit": 14, "conv": 8}.get(self.encoder, 1)
        require(
            self.image_size % multiple == 0,
            f"image_size is {self.image_size}; the {self.encoder} encoder needs a multiple of {multiple}.",
        )

    @property
    def longest_jump(self) -> int:
        return self.max_jump if self.method == "vlwm" else 1


@dataclass(frozen=True, kw_only=True)
class ObjectiveConfig(Settings):
    """The world model's loss."""

    sigreg_weight: float = setting(0.09, "Weight of SIGReg, which prevents collapse.", 0)
    sigreg_start: float = setting(0.0, "Its least weight in the first tenth of training, when collapse is easiest.", 0)
    sigreg_directions: int = setting(1024, "Random directions that SIGReg tests.", 1, 16384)
    curriculum: bool = setting(True, "Lengthen the horizon in K_max equal stages (Eq. 5).")
    horizons: Literal["all", "sampled"] = setting("all", "Average over every k, or draw one (Eq. 6).")
    target: Literal["online", "stop-gradient", "ema"] = setting(
        "online",
        "Targets pass gradients, as in LeWM; are detached; or come from an averaged encoder (Eq. 3).",
    )
    ema_decay: float = setting(0.996, "Decay of the averaged encoder.", 0, 1)


@dataclass(frozen=True, kw_only=True)
class DataConfig(Settings):
    """What training reads."""

    segment_frames: int = setting(8, "Frames in a sample, a block apart. Its windows share them.", 2, 256)
    validation_share: float = setting(0.05, "Share of episodes held out for choices.", 0.001, 0.45)
    test_share: float = setting(0.05, "Share of episodes held out for reported scores.", 0.001, 0.45)
    split_seed: int = setting(0, "Decides the split; apart from seed, so that runs share their trials.", 0)
    hold_out: bool = setting(True, "Off: train on every episode, as LeWM does; no trial is then held out.")
    draw_frames: bool = setting(False, "Draw frames from stored states even if the file has frames.")


@dataclass(frozen=True, kw_only=True)
class OptimConfig(Settings):
    """AdamW and its schedule."""

    steps: int = setting(0, "World-model updates; 0 takes them from epochs.", 0)
    perception_steps: int = setting(1500, "Updates that fit the parts encoder, before it is frozen.", 1)
    epochs: float = setting(10.0, "Passes over the training segments, when steps is 0.", 0.001)
    batch_size: int = setting(128, "Segments in an update.", 2, 65536)
    learning_rate: float = setting(5e-5, "Peak learning rate.", 1e-9, 1)
    weight_decay: float = setting(1e-3, "AdamW's decay, on all parameters.", 0, 1)
    muon: bool = setting(False, "Update hidden weight matrices with Muon; the rest keeps AdamW.")
    clip_norm: float = setting(1.0, "Largest gradient norm.", 1e-6)
    schedule_stretch: float = setting(10.0, "Length of the cosine schedule, in lengths of the run.", 1)
    warmup_share: float = setting(0.01, "Share of the schedule spent warming up.", 0, 0.5)
    seed: int = setting(3072, "Decides the initial weights and every batch.", 0, 2**31)

    def annealed(self, learning_rate: float) -> Self:
        """For a stage with a rate of its own, which falls to zero."""
        return replace(self, learning_rate=learning_rate, schedule_stretch=1.0, warmup_share=0.03)


@dataclass(frozen=True, kw_only=True)
class PlanConfig(Settings):
    """The paper's planners. Defaults are App. C's."""

    horizon: int = setting(5, "Action blocks in a plan (H).", 1, 200)
    replan_every: int = setting(0, "Blocks executed before replanning; 0 executes the whole plan.", 0)
    chunk: int = setting(0, "p1's jump length k; 0 takes the longest that the model has.", 0)
    max_chunk: int = setting(0, "Longest jump of p2 and p3; 0 takes the longest that the model has.", 0)
    bias: float = setting(1.0, "p3's preference for long jumps first and short ones last.", 0, 100)
    candidates: int = setting(300, "Action sequences scored in a CEM iteration.", 2, 100_000)
    elites: int = setting(30, "Cheapest candidates that refit the Gaussian.", 2)
    iterations: int = setting(30, "CEM iterations.", 1, 10_000)
    context: int = setting(
        1, "Latest frames that a solve sees, to tell velocity. Above 1 needs --replan-every 1.", 1, 16
    )
    bounded: bool = setting(True, "Keep candidates within the data's action range. Off: as LeWM's solver.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.elites <= self.candidates, f"elites is {self.elites}; choose 2 to {self.candidates}.")
        require(
            self.replan_every <= self.horizon,
            f"replan_every is {self.replan_every}; a plan has only {self.horizon} blocks.",
        )
        require(
            self.context == 1 or (self.replan_every or self.horizon) == 1,
            f"context is {self.context}; frames a block apart are seen only with replan_every 1.",
        )


@dataclass(frozen=True, kw_only=True)
class GuideConfig(Settings):
    """The networks of the guided planner, fitted after the world model."""

    guide_ratio: float = setting(0.0, "Guide updates for each world-model update; 0 fits no guide.", 0, 1000)
    guide_batch: int = setting(1024, "Pairs of a frame and a later goal in a guide update.", 2, 65536)
    reach: int = setting(24, "Most blocks between such a frame and its goal.", 1, 1000)
    lookahead: int = setting(3, "Blocks in a guided plan.", 1, 64)
    modes: int = setting(8, "Distinct plans that the action prior proposes.", 1, 256)
    prior_width: int = setting(128, "Width of the action prior.", 4, 4096)
    prior_depth: int = setting(3, "Layers of the action prior.", 1, 48)
    distance_width: int = setting(128, "Width of the steps-to-goal network.", 4, 4096)
    distance_depth: int = setting(2, "Layers of the steps-to-goal network.", 1, 48)


@dataclass(frozen=True, kw_only=True)
class GuidedConfig(Settings):
    """The guided planner's search."""

    slack: float = setting(1.2, "A goal's deadline, in multiples of its estimated distance.", 0.1, 10)
    hurry: bool = setting(True, "Bring the deadline forward to fit the budget.")
    caution: float = setting(4.0, "Cost, in blocks, of straying one deviation from the action prior.", 0)
    jump: int = setting(1, "Longest jump with which guided predicts a plan's outcome.", 1)
    rounds: int = setting(1, "Rounds of refinement by sampling.", 0, 100)
    samples: int = setting(16, "Plans sampled in a round.", 1, 4096)


@dataclass(frozen=True, kw_only=True)
class RunConfig(Settings):
    """Everything that decides a trained model."""

    model: ModelConfig = field(default_factory=ModelConfig)
    objective: ObjectiveConfig = field(default_factory=ObjectiveConfig)
    data: DataConfig = field(default_factory=DataConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    guide: GuideConfig = field(default_factory=GuideConfig)
    plan: PlanConfig = field(default_factory=PlanConfig)
    guided: GuidedConfig = field(default_factory=GuidedConfig)

    def __post_init__(self) -> None:
        needed = 1 + (self.model.max_jump if self.model.method == "vlwm" else self.model.history)
        require(
            self.data.segment_frames >= needed,
            f"segment_frames is {self.data.segment_frames}; this model's windows need at least {needed}.",
        )


@dataclass(frozen=True, kw_only=True)
class Hardware(Settings):
    """Where and how the arithmetic runs."""

    device: str = setting("auto", "cpu, cuda, cuda:N or mps; auto takes the best present.")
    precision: Precision = setting("auto", "auto takes bfloat16 where the hardware is fast at it.")
    cache_gb: float = setting(2.0, "Memory for training frames; those that do not fit are streamed.", 0)


@dataclass(frozen=True, kw_only=True)
class DashboardConfig(Settings):
    """Where metrics go, besides the run's metrics.jsonl."""

    tensorboard: bool = setting(False, "Write TensorBoard events to the run's tensorboard folder.")
    wandb: str = setting("", "Send the settings and the metrics to this Weights & Biases project.")


@dataclass(frozen=True, kw_only=True)
class CollectConfig(Settings):
    """Everything that decides a collected dataset."""

    episodes: int = setting(1000, "Episodes to record.", 1, 1_000_000)
    seed: int = setting(0, "Decides every episode.", 0, 2**31)
    image_size: int = setting(224, "Side of a frame in pixels.", 8, 1024)
    frames: Literal["all", "block", "none"] = setting(
        "all", "Store every frame, every fifth, or none. Missing frames are drawn from the states on use."
    )
    pace: float = setting(1.0, "Above 1, each episode runs up to this many times faster than usual.", 1, 10)
    max_steps: int = setting(0, "Most steps in a Gymnasium episode; 0 takes its own limit, or else 200.", 0, 100_000)


@dataclass(frozen=True, kw_only=True)
class ReadConfig(Settings):
    """Which columns of a dataset to read, where it leaves a doubt."""

    camera: str = setting("", "The column of frames, or the end of its name; needed if there are several.")
    action_column: str = setting("", "The column of actions, if it is not called action or actions.")


@dataclass(frozen=True, kw_only=True)
class DecoderConfig(Settings):
    """The decoder that shows latents as pictures."""

    decoder_steps: int = setting(1500, "Updates that fit the decoder.", 1)
    decoder_size: int = setting(64, "Side of its pictures in pixels; a multiple of 8.", 8, 256)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.decoder_size % 8 == 0, f"decoder_size is {self.decoder_size}; choose a multiple of 8.")


@dataclass(frozen=True, kw_only=True)
class StudyConfig(Settings):
    """How much of the paper's study is run, and by how many processes."""

    seeds: int = setting(0, "Training seeds for every task; 0 takes the preset's. More can be added later.", 0, 100)
    trials: int = setting(0, "Test trials in a cell; 0 takes the preset's.", 0, 100_000)
    workers: int = setting(0, "Runs at a time; 0 takes one a core, or three on a GPU.", 0, 1024)
    estimate: bool = setting(True, "First time a sample of the work, and say how long all of it will take.")
    dry_run: bool = setting(False, "Say how long it will take, and stop.")


@dataclass(frozen=True, kw_only=True)
class TrialConfig(Settings):
    """Which trials an evaluation runs."""

    trials: int = setting(100, "Trials at each offset.", 1, 100_000)
    split: Literal["test", "validation", "all"] = setting(
        "test", "Episodes to draw from: choose on validation, report on test; all includes training episodes."
    )
    unsolved: bool = setting(False, "Draw only trials whose goal does not hold at the start.")
    seed: int = setting(0, "Decides the trials and the planner's random draws.", 0, 2**31)
