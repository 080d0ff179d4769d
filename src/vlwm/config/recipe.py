"""What decides a trained model."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

from vlwm.config.search import GuidedConfig, PlanConfig
from vlwm.config.settings import Settings, setting
from vlwm.errors import require


@dataclass(frozen=True, kw_only=True)
class ModelConfig(Settings):
    """The architecture. Defaults are the paper's (App. C)."""

    method: Literal["vlwm", "lewm"] = setting("vlwm", "Variable-length predictor, or the one-step baseline.")
    encoder: str = setting(
        "vit",
        "keypoints: points on the agent and on what it moves. "
        "vit: ViT-Tiny. conv: a small convolutional network. parts: for a simulator's exact pixels, moments of what "
        "moves. backbone: a head on a frozen pretrained network.",
    )
    backbone: str = setting("facebook/dinov2-small", "That network's hub id or folder. Implies --encoder backbone.")
    image_size: int = setting(224, "Side in pixels to which the model resizes every frame.", 16, 1024)
    latent_dim: int = setting(192, "Size of a latent state.", 2, 4096)
    channels: int = setting(16, "Width of the conv encoder's first layer.", 1, 512)
    keypoints: int = setting(4, "Most things that the keypoints encoder follows, the agent among them.", 2, 32)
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
    knocked_share: float = setting(0.0, "Share of training clips whose latents come through a knocked camera.", 0, 1)
    draw_frames: bool = setting(False, "Draw frames from stored states even if the file has frames.")


@dataclass(frozen=True, kw_only=True)
class OptimConfig(Settings):
    """AdamW and its schedule."""

    steps: int = setting(0, "World-model updates; 0 takes them from epochs.", 0)
    perception_steps: int = setting(1500, "Updates that fit an encoder that learns alone, and is then frozen.", 1)
    epochs: float = setting(10.0, "Passes over the training segments, when steps is 0.", 0.001)
    batch_size: int = setting(128, "Segments in an update.", 2, 65536)
    learning_rate: float = setting(5e-5, "Peak learning rate.", 1e-9, 1)
    weight_decay: float = setting(1e-3, "AdamW's decay, on all parameters.", 0, 1)
    muon: bool = setting(False, "Update hidden weight matrices with Muon; the rest keeps AdamW.")
    clip_norm: float = setting(1.0, "Largest gradient norm.", 1e-6)
    schedule_stretch: float = setting(10.0, "Length of the cosine schedule, in lengths of the run.", 1)
    warmup_share: float = setting(0.01, "Share of the schedule spent warming up.", 0, 0.5)
    keep_best: bool = setting(
        False, "Keep the weights that did best on validation episodes, and stop once they get worse."
    )
    init: str = setting("", "A model to fine-tune. Its held-out episodes stay held out.")
    seed: int = setting(3072, "Decides the initial weights and every batch.", 0, 2**31)

    def annealed(self, learning_rate: float) -> Self:
        """For a stage with a rate of its own, which falls to zero."""
        return replace(self, learning_rate=learning_rate, schedule_stretch=1.0, warmup_share=0.03)


@dataclass(frozen=True, kw_only=True)
class GuideConfig(Settings):
    """The networks of the guided planner, fitted after the world model."""

    guide_ratio: float = setting(0.0, "Guide updates for each world-model update; 0 fits no guide.", 0, 1000)
    imitate: bool = setting(False, "Keep the episodes' own pace, and of a far goal heed only the things in it.")
    guide_batch: int = setting(1024, "Pairs of a frame and a later goal in a guide update.", 2, 65536)
    reach: int = setting(24, "Most blocks between such a frame and its goal.", 1, 1000)
    clock: int = setting(1000, "The prior treats all deadlines of this many blocks or more alike.", 1, 1000)
    stray: float = setting(
        0.0,
        "Largest imagined slip that the guide learns to mend, in deviations of the actions; 0 imagines none.",
        0,
        10,
    )
    lookahead: int = setting(3, "Blocks in a guided plan.", 1, 64)
    modes: int = setting(8, "Distinct plans that the action prior proposes.", 1, 256)
    prior_width: int = setting(128, "Width of the action prior.", 4, 4096)
    prior_depth: int = setting(3, "Layers of the action prior.", 1, 48)
    distance_width: int = setting(128, "Width of the steps-to-goal network.", 4, 4096)
    distance_depth: int = setting(2, "Layers of the steps-to-goal network.", 1, 48)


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
