"""Solvers: from an objective, a start and noise to the best actions."""

from vlwm.errors import require
from vlwm.planning.solvers.base import Solver
from vlwm.planning.solvers.cem import CEM
from vlwm.planning.solvers.gradient import Gradient
from vlwm.planning.solvers.mppi import MPPI


def get_solver(solver: str | Solver, elites: int) -> Solver:
    named: dict[str, Solver] = {"cem": CEM(elites), "mppi": MPPI(), "gradient": Gradient()}
    require(callable(solver) or str(solver) in named, f"Unknown solver {solver!r}; choose one of {', '.join(named)}.")
    return solver if callable(solver) else named[solver]
