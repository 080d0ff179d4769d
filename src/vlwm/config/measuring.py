"""How a model is measured."""

from dataclasses import dataclass
from typing import Literal

from vlwm.config.settings import Settings, setting
from vlwm.errors import require


@dataclass(frozen=True, kw_only=True)
class TrialConfig(Settings):
    """Which trials an evaluation runs."""

    trials: int = setting(100, "Trials at each offset.", 1, 100_000)
    split: Literal["test", "validation", "all"] = setting(
        "test", "Episodes to draw from: choose on validation, report on test; all includes training episodes."
    )
    unsolved: bool = setting(False, "Draw only trials whose goal does not hold at the start.")
    seed: int = setting(0, "Decides the trials and the planner's random draws.", 0, 2**31)


@dataclass(frozen=True, kw_only=True)
class DecoderConfig(Settings):
    """The decoder that shows latents as pictures."""

    decoder_steps: int = setting(1500, "Updates that fit the decoder.", 1)
    decoder_size: int = setting(64, "Side of its pictures in pixels; a multiple of 8.", 8, 256)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.decoder_size % 8 == 0, f"decoder_size is {self.decoder_size}; choose a multiple of 8.")
