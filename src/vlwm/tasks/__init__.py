"""The benchmark tasks. Each is imported on first use, so that its simulator is needed only then."""

from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from pkgutil import resolve_name

import numpy as np

from vlwm.errors import require
from vlwm.tasks.base import Benchmark
from vlwm.tasks.gym import EnvLike, GymTask

BENCHMARKS = {
    "tworoom": "vlwm.tasks.tworoom:TwoRoom",
    "pusht": "vlwm.tasks.pusht:PushT",
    "cube": "vlwm.tasks.cube:Cube",
    "cube-double": "vlwm.tasks.cube:CubeDouble",
    "scene": "vlwm.tasks.cube:Scene",
}
Columns = Callable[[str], np.ndarray]


def _within(values: np.ndarray, low: float | list[float], high: float) -> np.ndarray:
    return np.all((low <= values) & (values <= high), axis=1)


def _like_pusht(read: Columns) -> np.ndarray:
    state, proprio = read("state"), read("proprio")
    pusher_twice = proprio.shape[1:] == (4,) and np.isclose(proprio, state[:, [0, 1, 5, 6]], atol=1e-3).all(1)
    return _within(state[:, :4], 5, 507) & _within(state[:, 4:5], -7, 7) & pusher_twice


def _like_cube(read: Columns) -> np.ndarray:
    qpos = read("qpos")
    return np.isclose(np.linalg.norm(qpos[:, 17:21], axis=1), 1, atol=1e-3) & _within(
        qpos[:, 14:17], [0.1, -0.5, 0], 0.8
    )


# Task, action size and state columns; then, for a file that names no task, a column that it must also have, and
# which of its rows hold such values as the task's.
_LAYOUTS: tuple[tuple[str, int, dict[str, tuple[int]], str, Callable[[Columns], np.ndarray]], ...] = (
    ("tworoom", 2, {"pos_agent": (2,)}, "pos_agent", lambda read: _within(read("pos_agent"), 13, 211)),
    ("tworoom", 2, {"proprio": (2,)}, "distance_to_target", lambda read: _within(read("proprio"), 13, 211)),
    ("pusht", 2, {"state": (7,)}, "proprio", _like_pusht),
    ("cube", 5, {"qpos": (21,), "qvel": (20,)}, "qpos", _like_cube),
    ("cube-double", 5, {"qpos": (28,), "qvel": (26,)}, "qpos", _like_cube),
    ("scene", 5, {"qpos": (25,), "qvel": (24,), "button_states": (2,)}, "qpos", _like_cube),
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
    shapes: Mapping[str, tuple[int, ...]], action_dim: int, named: str | None, read: Columns
) -> tuple[str, tuple[str, ...]] | None:
    """The task whose states a dataset with these column shapes holds, and the columns that hold them."""
    for task, task_action_dim, layout, mark, alike in _LAYOUTS:
        fits = action_dim == task_action_dim and layout.items() <= shapes.items()
        if fits and (named == task or (named is None and mark in shapes and alike(read).mean() > 0.6)):
            return task, tuple(layout)
    return None
