"""Several datasets as one robot's: the same cameras, joints and rate, in the same order."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vlwm.config.reading import short_name
from vlwm.data.columns import listing
from vlwm.data.dataset import Dataset
from vlwm.errors import require

Names = tuple[str, ...] | None
_RATE_TOLERANCE = 0.02  # 29.97 is 30


def aligned(datasets: Sequence[Dataset]) -> list[Dataset]:
    """Each in the order of the first that has names. Those without names are taken by position."""
    first = datasets[0]
    for what, widths in {
        "an action": {d.name: d.actions.shape[1] for d in datasets},
        "the robot's state (--state none leaves it out)": {d.name: _state_width(d) for d in datasets},
    }.items():
        require(len(set(widths.values())) == 1, f"The datasets differ in the size of {what}: {widths}.")
    actions, state, fps = (
        next(filter(None, (getattr(d, name) for d in datasets)), None)
        for name in ("action_names", "state_names", "fps")
    )
    for data in datasets:
        require(
            len(data.cameras) == len(first.cameras),
            f"{first.name} has the cameras {listing(first.cameras)}, but {data.name} {listing(data.cameras)}; "
            "choose those that they share with --camera.",
        )
    return [arranged(data, "another dataset", first.cameras, actions, state, fps) for data in datasets]


def arranged(
    data: Dataset, other: str, cameras: Sequence[str], actions: Names, state: Names, fps: float | None
) -> Dataset:
    """`data` with its cameras, actions and state in the order that `other`, such as a model, names them."""
    require(
        not (fps and data.fps) or math.isclose(fps, data.fps, rel_tol=_RATE_TOLERANCE),
        f"{data.name} runs at {data.fps or 0:g} frames a second, but {other} at {fps or 0:g}, so a step means another "
        "time in each. Use data of one rate.",
    )

    def ordered(what: str, values: np.ndarray, own: Names, wanted: tuple[str, ...]) -> np.ndarray:
        own = own or wanted
        require(
            set(own) == set(wanted) and len(wanted) == values.shape[1],
            f"{data.name} names its {what} {listing(own)}, but {other} {listing(wanted)}. If they are the same, give "
            "them the same names.",
        )
        return values.take([own.index(name) for name in wanted], 1)

    if actions and actions != data.action_names:
        data = replace(data, actions=ordered("actions", data.actions, data.action_names, actions), action_names=actions)
    if state and data.state is not None and state != data.state_names:
        data = replace(data, state=ordered("state", data.state, data.state_names, state), state_names=state)
    if len(cameras) == 1 == len(data.cameras) or not data.views:
        return data
    ends = [name if name in data.cameras else short_name(name) for name in cameras]
    return data.view(*ends)


def require_varied_actions(datasets: Sequence[Dataset]) -> None:
    taken = np.concatenate([np.delete(d.actions, d.offsets + d.lengths - 1, 0) for d in datasets])
    require(
        (taken != taken[:1]).any() or not len(taken),
        f"The actions in {listing(d.name for d in datasets)} never vary, so there is nothing to learn from them. "
        "If another column holds the real ones, name it with --action-column.",
    )


def _state_width(data: Dataset) -> int:
    return 0 if data.state is None else data.state.shape[1]
