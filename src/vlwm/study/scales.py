"""How large the study is at each preset. At every one, the encoder learns with the predictor of Eq. 4 as written."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vlwm.errors import require


@dataclass(frozen=True)
class Episodes:
    """A dataset to collect."""

    name: str
    settings: Mapping[str, Any]
    replays: bool = False
    """Whether it replays the human demonstrations, if those are given."""

    def path(self, study: Path) -> Path:
        return study / "data" / f"{self.name}.h5"


@dataclass(frozen=True)
class Recipe:
    data: tuple[Episodes, ...]
    """Trials come from the first."""
    settings: Mapping[str, Any]
    seeds: int = 1
    trials: int = 200
    tuned: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Further changes for a variant whose best settings on validation trials differ."""


@dataclass(frozen=True)
class Scale:
    preset: str
    shared: Mapping[str, Any]
    """Changes to the preset, for every run."""
    tasks: Mapping[str, Recipe]
    backbone: Recipe
    chunks: tuple[int, ...] = (1, 3, 5)
    """The values of P1's k* that validation chooses among."""
    decoder_steps: int = 1500
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """The user's changes, which come last."""

    def resized(self, **sizes: int) -> "Scale":
        """With `seeds` or `trials` set for every task; 0 leaves one as it is."""
        given = {name: size for name, size in sizes.items() if size}
        return replace(self, tasks={task: replace(recipe, **given) for task, recipe in self.tasks.items()})  # type: ignore[arg-type]


def _drawn(name: str, episodes: int, seed: int = 0, replays: bool = False) -> Episodes:
    return Episodes(name, {"episodes": episodes, "seed": seed, "frames": "none"}, replays)


def _stored(name: str, episodes: int, size: int, seed: int = 0) -> Episodes:
    policy = {"policy": "plan"} if name == "cube" else {}  # as in the paper's data
    return Episodes(name, {"episodes": episodes, "seed": seed, "frames": "block", "image_size": size, **policy})


def _pusht(replays: int, scripted: int) -> tuple[Episodes, ...]:
    return _drawn("pusht", replays, replays=True), _drawn("pusht-scripted", scripted, seed=4)


def _backbone(episodes: int, size: int, **settings: Any) -> Recipe:
    return Recipe((_stored("tworoom-backbone", episodes, size, seed=1),), {"image_size": size, **settings})


_AS_WRITTEN = {"encoder": "conv", "history": 3, "residual": False, "segment_frames": 8, "keep_best": False}


def _smoke() -> Scale:
    data = {"tworoom": (_drawn("tworoom", 60),), "pusht": _pusht(20, 10), "cube": (_stored("cube", 4, 16),)}
    return Scale(
        "smoke",
        _AS_WRITTEN,
        {task: Recipe(episodes, {}, trials=4) for task, episodes in data.items()},
        _backbone(40, 28),
        decoder_steps=5,
    )


def _cpu() -> Scale:
    small = {"image_size": 32, "depth": 2, "heads": 2, "batch_size": 64, "learning_rate": 3e-3, "sigreg_directions": 64}
    rich = {"latent_dim": 64, "sigreg_weight": 0.05, "guide_ratio": 0.3}
    return Scale(
        "cpu",
        _AS_WRITTEN | small | {"prior_width": 128, "caution": 4.0},
        {
            "tworoom": Recipe(
                (_drawn("tworoom", 3000),),
                {"steps": 2000, "guide_ratio": 0.6},
                seeds=3,
                tuned={"lewm": {"sigreg_weight": 0.0005, "sigreg_start": 0.02}},
            ),
            "pusht": Recipe(_pusht(3800, 2500), {"steps": 8000, **rich}),
            "cube": Recipe(
                (_stored("cube", 700, 64),), {"steps": 5000, "image_size": 48, "guide_ratio": 0.4}, trials=100
            ),
        },
        _backbone(800, 112, steps=2500, guide_ratio=0.5),
    )


def _gpu() -> Scale:
    return Scale(
        "gpu",
        {"validation_share": 0.1, "test_share": 0.1},
        {
            "tworoom": Recipe((_drawn("tworoom", 10_000),), {"steps": 1500}, seeds=3, trials=100),
            "pusht": Recipe(_pusht(7600, 2500), {"steps": 4000}, trials=100),
            "cube": Recipe((_stored("cube", 1200, 224),), {"steps": 2500}, trials=100),
        },
        _backbone(3000, 224, steps=2500),
        chunks=(3, 5),
    )


def _paper() -> Scale:
    return Scale(
        "paper",
        {"guide_ratio": 0.1},
        {
            "tworoom": Recipe((_drawn("tworoom", 10_000),), {}, seeds=3),
            "pusht": Recipe((_drawn("pusht", 20_000, replays=True),), {}),
            "cube": Recipe((_stored("cube", 10_000, 224),), {}),
        },
        _backbone(10_000, 224),
        decoder_steps=5000,
    )


def get_scale(preset: str) -> Scale:
    scales = {"smoke": _smoke, "cpu": _cpu, "gpu": _gpu, "paper": _paper}
    require(preset in scales, f"Unknown preset {preset!r}; choose one of {', '.join(scales)}.")
    return scales[preset]()
