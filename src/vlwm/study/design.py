"""The study as a list of training runs, each with the steps that measure it."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from vlwm.config import RunConfig
from vlwm.config.presets import get_preset
from vlwm.config.study import (
    ABLATIONS,
    BUDGET,
    HORIZON_BUDGET,
    HORIZONS,
    METHODS,
    OFFSETS,
    ONE_STEP,
    PAPER_PLANNERS,
    VARIANTS,
)
from vlwm.study.scales import Episodes, Scale


@dataclass(frozen=True)
class Step:
    kind: Literal["train", "evaluate", "probe", "imagine", "drift"]
    planner: str = ""
    """A label such as `p3-k5`, or a control."""
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        shown = (f"{key}={value}" for key, value in self.options.items() if key in ("split", "horizon"))
        return " ".join(filter(None, [self.kind, self.planner, *shown]))

    def search(self) -> tuple[str, dict[str, Any]]:
        """The planner's name and its settings."""
        name, _, jump = self.planner.partition("-k")
        settings = {"chunk" if name == "p1" else "max_chunk": int(jump)} if jump else {}
        return name, settings | {key: self.options[key] for key in self.options.keys() & {"horizon"}}


@dataclass(frozen=True)
class Training:
    task: str
    variant: str
    seed: int
    config: RunConfig
    data: tuple[Episodes, ...]
    steps: tuple[Step, ...]

    @property
    def name(self) -> str:
        return f"{self.task}/{self.variant}-{self.seed}"


def list_runs(scale: Scale, tasks: Collection[str], parts: Collection[str]) -> list[Training]:
    """First seeds come first, so that a study stopped early has every table, on fewer seeds."""
    runs = []
    for task in tasks:
        recipe = scale.tasks[task]
        for seed in range(recipe.seeds):
            for variant, changes in VARIANTS.items():
                if steps := tuple(_steps(scale, task, variant, seed, parts)):
                    own = scale.backbone if variant == "backbone" else recipe
                    settings = {
                        **scale.shared,
                        **own.settings,
                        **own.tuned.get(variant, {}),
                        **scale.overrides,
                        **changes,
                        "seed": seed,
                    }
                    config = get_preset(scale.preset).updated(**settings)
                    runs.append(Training(task, variant, seed, config, own.data, (Step("train"), *steps)))
    return sorted(runs, key=lambda run: run.seed > 0)


def _steps(scale: Scale, task: str, variant: str, seed: int, parts: Collection[str]) -> Iterator[Step]:
    def trials(*planners: str, **options: Any) -> Iterator[Step]:
        usual = {"offsets": OFFSETS, "budget": BUDGET, "trials": scale.tasks[task].trials}
        return (Step("evaluate", planner, usual | options) for planner in planners)

    fixed = [f"p1-k{chunk}" for chunk in scale.chunks]
    own = list(dict.fromkeys([*fixed, *PAPER_PLANNERS])) if variant == "vlwm" else [ONE_STEP]
    controls = ("random", "nothing", "replay") if seed == 0 else ()
    extras = "table2" in parts and (task, seed) == ("tworoom", 0)
    if variant in METHODS:
        if "table1" in parts or "table2" in parts:
            yield from trials(*own)
        if "table1" in parts:
            yield from trials("guided")
        if "table1" in parts and variant == "vlwm":
            yield from trials(*fixed, split="validation", trials=min(100, scale.tasks[task].trials))
            yield from trials(*controls)
        if extras:
            for horizon in HORIZONS:
                yield from trials(*own, offsets=OFFSETS[-1:], budget=HORIZON_BUDGET, horizon=horizon)
        if "table3" in parts:
            yield Step("probe")
        if "drift" in parts:
            yield Step("drift")
        if "figure3" in parts and seed == 0:
            yield Step("imagine", options={"decoder_steps": scale.decoder_steps})
    elif variant == "no-curriculum" and "table2" in parts:
        yield from trials(*PAPER_PLANNERS)
    elif variant in ABLATIONS and extras:
        if variant != "lewm-untuned" or "lewm" in scale.tasks[task].tuned:  # or else it is LeWM again
            yield from trials(ABLATIONS[variant], offsets=OFFSETS[-1:])
    elif variant == "backbone" and "backbone" in parts and (task, seed) == ("tworoom", 0):
        yield from trials("p1-k5", "guided", "random", trials=min(100, scale.tasks[task].trials))
        yield Step("probe")
