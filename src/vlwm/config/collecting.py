"""What is recorded."""

from dataclasses import dataclass
from typing import Literal

from vlwm.config.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class CollectConfig(Settings):
    """Everything that decides a collected dataset."""

    episodes: int = setting(1000, "Episodes to record.", 1, 1_000_000)
    seed: int = setting(0, "Decides every episode.", 0, 2**31)
    image_size: int = setting(224, "Side of a frame in pixels.", 8, 1024)
    frames: Literal["all", "block", "none"] = setting(
        "all", "Store every frame, every fifth, or none. Missing frames are drawn from the states on use."
    )
    look: Literal["auto", "plain", "wild", "ogbench"] = setting(
        "auto",
        "wild gives each episode its own background, light and camera pose, with distractors and noise. "
        "ogbench is that of OGBench's visual tasks. auto is ogbench for the play policy, and otherwise plain.",
    )
    pace: float = setting(1.0, "Above 1, each episode runs up to this many times faster than usual.", 1, 10)
    max_steps: int = setting(0, "Most steps in a Gymnasium episode; 0 takes its own limit, or else 200.", 0, 100_000)


@dataclass(frozen=True, kw_only=True)
class ConvertConfig(Settings):
    image_size: int = setting(0, "Shrink frames to a square of this side, as a model would; 0 keeps them.", 0, 4096)
