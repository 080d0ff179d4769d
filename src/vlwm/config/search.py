"""How the planners search."""

from dataclasses import dataclass
from typing import Literal

from vlwm.config.machine import Arithmetic
from vlwm.config.settings import Settings, setting
from vlwm.errors import require


@dataclass(frozen=True, kw_only=True)
class AgentConfig(Arithmetic):
    """How an agent runs, whichever its planner."""

    cuda_graphs: bool = setting(False, "On CUDA, replay each solve as one graph.")


@dataclass(frozen=True, kw_only=True)
class SafetyConfig(Settings):
    """Each limit takes one number, or one for each of an action's. It can only tighten the data's own."""

    low: tuple[float, ...] = setting((), "Least value of an action.")
    high: tuple[float, ...] = setting((), "Greatest value of an action.")
    max_step: tuple[float, ...] = setting((), "Largest change of an action from one step to the next.", 0)
    unfamiliar: Literal["refuse", "hold", "act"] = setting(
        "refuse", "On a frame, goal or state unlike the training data: raise an error, hold still, or act anyway."
    )


@dataclass(frozen=True, kw_only=True)
class Seed(Settings):
    seed: int = setting(0, "Decides the planner's random draws.", 0, 2**63 - 1)


@dataclass(frozen=True, kw_only=True)
class PlanConfig(Settings):
    """The paper's planners. Defaults are App. C's."""

    horizon: int = setting(5, "Action blocks in a plan (H).", 1, 200)
    replan_every: int = setting(0, "Blocks executed before replanning; 0 executes the whole plan.", 0)
    chunk: int = setting(0, "p1's jump length k; 0 takes the longest that the model has.", 0)
    max_chunk: int = setting(0, "Longest jump of p2 and p3; 0 takes the longest that the model has.", 0)
    bias: float = setting(1.0, "p3's preference for long jumps first and short ones last.", 0, 100)
    candidates: int = setting(300, "Action sequences scored in an iteration.", 2, 100_000)
    elites: int = setting(30, "Cheapest candidates that refit CEM's Gaussian.", 2)
    iterations: int = setting(30, "Iterations of the solver.", 1, 10_000)
    context: int = setting(
        1, "Latest frames that a solve sees, to tell velocity. Above 1 needs --replan-every 1.", 1, 16
    )
    bounded: bool = setting(True, "Keep candidates within the data's action range. Off: as LeWM's solver.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.replan_every <= self.horizon,
            f"replan_every is {self.replan_every}; a plan has only {self.horizon} blocks.",
        )
        require(
            self.context == 1 or (self.replan_every or self.horizon) == 1,
            f"context is {self.context}; frames a block apart are seen only with replan_every 1.",
        )


@dataclass(frozen=True, kw_only=True)
class GuidedConfig(Settings):
    """The guided planner's search."""

    slack: float = setting(1.2, "A goal's deadline, in multiples of its estimated distance.", 0.1, 10)
    hurry: bool = setting(True, "Bring the deadline forward to fit the budget.")
    caution: float = setting(4.0, "Cost, in blocks, of straying one deviation from the action prior.", 0)
    chance: float = setting(0.0, "Noise, in blocks, on each proposal's cost, so that a failed move is not repeated.", 0)
    jump: int = setting(1, "Longest jump with which guided predicts a plan's outcome.", 1)
    rounds: int = setting(1, "Iterations of the solver, which refines the chosen proposal.", 0, 100)
    samples: int = setting(16, "Its candidates in each.", 1, 4096)
