"""How a dataset is read."""

from dataclasses import dataclass

from vlwm.config.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class ReadConfig(Settings):
    """Which columns of a dataset to read, where it leaves a doubt."""

    camera: str = setting("", "The column of frames, or the end of its name; needed if there are several.")
    action_column: str = setting("", "The column of actions, if it is not called action or actions.")
