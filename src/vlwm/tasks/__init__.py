"""The benchmark tasks. Each is imported on first use, so that its simulator is needed only then."""

from collections.abc import Mapping
from functools import cache, lru_cache
from pkgutil import resolve_name

from vlwm.errors import require
from vlwm.tasks.base import Benchmark
from vlwm.tasks.gym import EnvLike, GymTask

BENCHMARKS = {
    "tworoom": "vlwm.tasks.tworoom:TwoRoom",
    "pusht": "vlwm.tasks.pusht:PushT",
    "cube": "vlwm.tasks.cube:Cube",
}
# Task, action size, state columns, and a column that marks the task in a file that does not name it.
_LAYOUTS = (
    ("tworoom", 2, {"pos_agent": (2,)}, "pos_agent"),
    ("tworoom", 2, {"proprio": (2,)}, "distance_to_target"),
    ("pusht", 2, {"state": (7,)}, "proprio"),
    ("cube", 5, {"qpos": (21,), "qvel": (20,)}, "qpos"),
)


@cache
def get_task(name: str) -> Benchmark:
    """A built-in task. A name from a file is safe here, since it can lead to no other code."""
    require(name in BENCHMARKS, f"Unknown task {name!r}; choose one of {', '.join(BENCHMARKS)}.")
    return resolve_name(BENCHMARKS[name])()


@lru_cache(maxsize=4)
def make_task(named: EnvLike) -> Benchmark | GymTask:
    """Any task that the user names. This may import and run their code."""
    return get_task(named) if isinstance(named, str) and named in BENCHMARKS else GymTask(named)


def recognise(
    shapes: Mapping[str, tuple[int, ...]], action_dim: int, named: str | None
) -> tuple[str, tuple[str, ...]] | None:
    """The task whose states a dataset with these column shapes holds, and the columns that hold them."""
    for task, task_action_dim, layout, mark in _LAYOUTS:
        identified = named == task or (named is None and mark in shapes)
        if identified and action_dim == task_action_dim and layout.items() <= shapes.items():
            return task, tuple(layout)
    return None
