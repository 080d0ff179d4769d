"""How a model is measured."""

from dataclasses import dataclass
from typing import Literal

from vlwm.config.settings import Settings, setting
from vlwm.errors import require


@dataclass(frozen=True, kw_only=True)
class TrialConfig(Settings):
    """Which trials an evaluation runs."""

    trials: int = setting(100, "Trials at each offset; or of each OGBench goal, where the default is 50.", 1, 100_000)
    split: Literal["test", "validation", "all"] = setting(
        "test", "Episodes to draw from: choose on validation, report on test; all includes training episodes."
    )
    unsolved: bool = setting(False, "Draw only trials whose goal does not hold at the start.")
    look: Literal["auto", "plain", "wild", "ogbench"] = setting(
        "auto", "How a built-in task is drawn; auto takes the look of the data, or for fresh episodes the model's."
    )
    policy: str = setting(
        "", "Draw trials from fresh episodes of this demonstrator: for cube, plan, markov, play or mixture."
    )
    seed: int = setting(0, "Decides the trials and the planner's random draws.", 0, 2**31)


@dataclass(frozen=True, kw_only=True)
class DecoderConfig(Settings):
    """The decoder that shows latents as pictures."""

    decoder_steps: int = setting(1500, "Updates that fit the decoder.", 1)
    decoder_size: int = setting(64, "Side of its pictures in pixels; a multiple of 8.", 8, 256)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.decoder_size % 8 == 0, f"decoder_size is {self.decoder_size}; choose a multiple of 8.")


@dataclass(frozen=True, kw_only=True)
class Protocol(Settings):
    """What is asked in a trial, and of whom besides the planners."""

    goals: Literal["recorded", "ogbench"] = setting(
        "recorded", "Later frames of held-out episodes; or OGBench's five goals, in its own environments."
    )
    offsets: tuple[int, ...] = setting((25, 50, 75, 100), "Steps between a trial's start and its goal.", 1)
    budget: int | str = setting(50, "Steps allowed, or a multiple of the offset such as 2x.")
    controls: bool = setting(True, "Also run random actions, doing nothing, and the recorded actions.")


@dataclass(frozen=True, kw_only=True)
class HeldOut(Settings):
    split: Literal["test", "validation"] = setting("test", "Episodes to measure: choose on validation, report on test.")


@dataclass(frozen=True, kw_only=True)
class ProbeConfig(HeldOut):
    columns: tuple[str, ...] = setting((), "Numeric columns to predict; by default the task's positions and angles.")
    frames: int = setting(10_000, "Most frames to fit on.", 8)


@dataclass(frozen=True, kw_only=True)
class DriftConfig(HeldOut):
    steps: int = setting(100, "The longest horizon.", 1)
    stretches: int = setting(200, "Held-out stretches to average over.", 1, 10_000)


@dataclass(frozen=True, kw_only=True)
class ImagineConfig(HeldOut):
    steps: int = setting(100, "How far to imagine.", 1)
    stretches: int = setting(3, "Held-out stretches to show.", 1, 64)


@dataclass(frozen=True, kw_only=True)
class ScoreConfig(HeldOut):
    steps: int = setting(25, "Steps from a frame to its goal, all of which are planned.", 1, 1000)
    stretches: int = setting(400, "Held-out stretches to average over.", 2, 10_000)
