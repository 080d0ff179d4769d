"""What all planners share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

from vlwm.config import RunConfig
from vlwm.errors import require
from vlwm.model.world_model import WorldModel
from vlwm.planning.costs import Cost, get_cost
from vlwm.planning.graphs.cpu import CpuGraphs
from vlwm.planning.graphs.cuda import CudaGraphs
from vlwm.planning.solvers.base import Solver

# Activations of one pass: a CPU is quickest while they stay in cache, a GPU once it is full.
_FLOATS_PER_PASS = {"cpu": 1 << 22}


@dataclass(frozen=True)
class Search:
    """What a user asks of a planner. A solver or a cost that is None is the planner's own."""

    planner: str
    config: RunConfig
    solver: str | Solver | None = None
    cost: str | Cost | None = None
    cuda_graphs: bool = False
    cpu_graphs: bool = False

    @property
    def suffix(self) -> str:
        chosen = {"solver": self.solver, "cost": self.cost}
        return "".join(f"-{k}={v if isinstance(v, str) else type(v).__name__}" for k, v in chosen.items() if v)


class Planner(ABC):
    label: str
    """The planner's name and the settings that set it apart."""
    own_cost: str
    executed: int
    """Blocks of a plan that are carried out before the next."""
    bounded = True
    """Whether plans keep within the data's action range."""

    def __init__(self, model: WorldModel, search: Search) -> None:
        self.model, self.predictor, self.bounds = model, model.predictor, model.block_bounds()
        self.cost = get_cost(search.cost or self.own_cost, model)
        self.graphs: CpuGraphs | CudaGraphs = CudaGraphs(search.cuda_graphs and model.device.type == "cuda")
        # A user's own cost or solver may change between plans, as with a moving obstacle.
        if search.cpu_graphs and not callable(search.cost) and not callable(search.solver):
            self.graphs = CpuGraphs(True)

    @staticmethod
    @abstractmethod
    def reads(search: Search) -> set[str]:
        """The settings that have an effect on this search."""

    @abstractmethod
    def reset(self, seed: int) -> None:
        """Forget the last plan, and restart the random stream."""

    @abstractmethod
    def plan(self, latents: Tensor, goals: Tensor, steps_left: int | None) -> Tensor:
        """Normalised blocks (B, H, A) from `latents` to `goals` (B, D)."""

    def costs(self, predicted: Tensor, goals: Tensor, plans: Tensor) -> Tensor:
        costs, shape = self.cost(predicted, goals, self.model.to_actions(plans)), tuple(plans.shape[:2])
        require(getattr(costs, "shape", None) == shape, f"A cost must return a tensor of shape (B, N), here {shape}.")
        return costs

    def problems_per_pass(self, tokens_per_problem: int) -> int:
        config = self.model.config.model
        widest = max(config.mlp_dim, 3 * config.heads * config.head_dim)
        return max(1, _FLOATS_PER_PASS.get(self.model.device.type, 1 << 28) // (tokens_per_problem * widest))
