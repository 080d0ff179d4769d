"""How a dataset is read."""

import re
from dataclasses import dataclass

from vlwm.config.settings import Settings, setting

NO_STATE = ("none",)


@dataclass(frozen=True, kw_only=True)
class ReadConfig(Settings):
    """Which columns and episodes of a dataset to read. A single name may be given as a string."""

    camera: tuple[str, ...] = setting((), "Columns of frames, or the ends of their names; by default all in colour.")
    action_column: tuple[str, ...] = setting((), "The column of actions, or several to join, if not action or actions.")
    state: tuple[str, ...] = setting(
        (), "The column of the robot's own state, or several, or none; by default observation.state or ALOHA's qpos."
    )
    skip_broken: bool = setting(False, "Leave out, and list, the episodes that cannot be read.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("camera", "action_column", "state"):  # an empty name leaves the choice open
            object.__setattr__(self, name, tuple(filter(None, getattr(self, name))))


def short_name(camera: str) -> str:
    """Formats name one camera in different ways: observation.images.top, observations/images/top."""
    return re.split("[./]", camera)[-1]
