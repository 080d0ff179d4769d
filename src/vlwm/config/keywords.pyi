# Written by recipes/keywords.py.
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from vlwm.config.settings import Settings

SECTIONS: dict[Any, tuple[type[Settings], ...]]

def check(settings: Mapping[str, Any], keywords: Any) -> None: ...

class _ReadConfig(TypedDict, total=False):
    camera: str | Sequence[str]
    action_column: str | Sequence[str]
    state: str | Sequence[str]
    skip_broken: bool

class _CollectConfig(TypedDict, total=False):
    episodes: int
    seed: int
    image_size: int
    frames: Literal["all", "block", "none"]
    look: Literal["auto", "plain", "wild", "ogbench"]
    pace: float
    max_steps: int

class _Workers(TypedDict, total=False):
    workers: int

class _ConvertConfig(TypedDict, total=False):
    image_size: int

class _RunConfig(TypedDict, total=False):
    method: Literal["vlwm", "lewm"]
    encoder: str
    backbone: str
    image_size: int
    latent_dim: int
    channels: int
    keypoints: int
    slots: int
    frameskip: int
    history: int
    max_jump: int
    width: int
    depth: int
    heads: int
    head_dim: int
    mlp_dim: int
    projector_dim: int
    dropout: float
    residual: bool
    sigreg_weight: float
    sigreg_start: float
    sigreg_directions: int
    curriculum: bool
    horizons: Literal["all", "sampled"]
    target: Literal["online", "stop-gradient", "ema"]
    ema_decay: float
    segment_frames: int
    validation_share: float
    test_share: float
    split_seed: int
    hold_out: bool
    knocked_share: float
    draw_frames: bool
    steps: int
    perception_steps: int
    epochs: float
    batch_size: int
    learning_rate: float
    weight_decay: float
    muon: bool
    clip_norm: float
    schedule_stretch: float
    warmup_share: float
    keep_best: bool
    init: str
    seed: int
    guide_ratio: float
    imitate: bool
    guide_batch: int
    reach: int
    clock: int
    stray: float
    lookahead: int
    modes: int
    prior_width: int
    prior_depth: int
    distance_width: int
    distance_depth: int
    horizon: int
    replan_every: int
    chunk: int
    max_chunk: int
    bias: float
    candidates: int
    elites: int
    iterations: int
    context: int
    bounded: bool
    slack: float
    hurry: bool
    caution: float
    chance: float
    jump: int
    rounds: int
    samples: int

class _Hardware(TypedDict, total=False):
    device: str
    precision: Literal["auto", "float32", "bfloat16"]
    cache_gb: float

class _DashboardConfig(TypedDict, total=False):
    tensorboard: bool
    wandb: str

class _SafetyConfig(TypedDict, total=False):
    low: float | Sequence[float]
    high: float | Sequence[float]
    max_step: float | Sequence[float]
    unfamiliar: Literal["refuse", "hold", "act"]

class _PlanConfig(TypedDict, total=False):
    horizon: int
    replan_every: int
    chunk: int
    max_chunk: int
    bias: float
    candidates: int
    elites: int
    iterations: int
    context: int
    bounded: bool

class _GuidedConfig(TypedDict, total=False):
    slack: float
    hurry: bool
    caution: float
    chance: float
    jump: int
    rounds: int
    samples: int

class _Seed(TypedDict, total=False):
    seed: int

class _Device(TypedDict, total=False):
    device: str

class _AgentConfig(TypedDict, total=False):
    precision: Literal["auto", "float32", "bfloat16"]
    cuda_graphs: bool

class _Protocol(TypedDict, total=False):
    goals: Literal["recorded", "ogbench"]
    offsets: int | Sequence[int]
    budget: int | str
    controls: bool

class _TrialConfig(TypedDict, total=False):
    trials: int
    split: Literal["test", "validation", "all"]
    unsolved: bool
    look: Literal["auto", "plain", "wild", "ogbench"]
    policy: str
    seed: int

class _ProbeConfig(TypedDict, total=False):
    split: Literal["test", "validation"]
    columns: str | Sequence[str]
    frames: int

class _DriftConfig(TypedDict, total=False):
    split: Literal["test", "validation"]
    steps: int
    stretches: int

class _ImagineConfig(TypedDict, total=False):
    split: Literal["test", "validation"]
    steps: int
    stretches: int

class _DecoderConfig(TypedDict, total=False):
    decoder_steps: int
    decoder_size: int

class _ScoreConfig(TypedDict, total=False):
    split: Literal["test", "validation"]
    steps: int
    stretches: int

class _StudyConfig(TypedDict, total=False):
    seeds: int
    trials: int
    workers: int
    parts: Literal["table1", "table2", "table3", "figure3", "drift", "backbone"] | Sequence[Literal["table1", "table2", "table3", "figure3", "drift", "backbone"]]
    tasks: str | Sequence[str]
    dry_run: bool

class Reading(_ReadConfig): ...
class Collecting(_CollectConfig, _Workers): ...
class Converting(_ConvertConfig, _Workers, _ReadConfig): ...
class Training(_RunConfig, _Hardware, _ReadConfig, _DashboardConfig): ...
class Searching(_SafetyConfig, _PlanConfig, _GuidedConfig): ...
class Exporting(_SafetyConfig, _GuidedConfig): ...
class Planning(_Seed, _SafetyConfig, _Device, _AgentConfig, _PlanConfig, _GuidedConfig): ...
class Evaluating(_Protocol, _TrialConfig, _Device, _AgentConfig, _PlanConfig, _GuidedConfig, _ReadConfig): ...
class Probing(_ProbeConfig, _Device, _ReadConfig): ...
class Drifting(_DriftConfig, _Device, _ReadConfig): ...
class Imagining(_ImagineConfig, _DecoderConfig, _Device, _ReadConfig): ...
class Scoring(_ScoreConfig, _Device, _ReadConfig): ...
class Reproducing(_StudyConfig, _Hardware, _RunConfig): ...
