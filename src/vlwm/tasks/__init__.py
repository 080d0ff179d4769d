"""The benchmark tasks. Each is imported on first use, so that its simulator is needed only then."""

from functools import cache
from pkgutil import resolve_name

from vlwm.errors import require
from vlwm.tasks.base import Task

_TASKS = {
    "tworoom": "vlwm.tasks.tworoom:TwoRoom",
    "pusht": "vlwm.tasks.pusht:PushT",
    "cube": "vlwm.tasks.cube:Cube",
}


@cache
def get_task(name: str) -> Task:
    require(name in _TASKS, f"Unknown task {name!r}; choose one of {', '.join(_TASKS)}.")
    return resolve_name(_TASKS[name])()
