"""Progress and notes go to standard error, so that standard output holds only results."""

import os
from collections.abc import Iterator

from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from vlwm.errors import printable

SPEAKS = os.environ.get("RANK", "0") == "0"
"""Under torchrun, only the first rank prints."""
_console = Console(stderr=True, quiet=not SPEAKS, markup=False, highlight=False, emoji=False)


def silence() -> None:
    _console.quiet = True


def note(message: str) -> None:
    _console.print(printable(message), soft_wrap=True)


class ProgressBar(Progress):
    """A bar with the time left, and under it a line of `status`."""

    status = ""

    def __init__(self) -> None:
        super().__init__(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
            console=_console,
            refresh_per_second=2,
            redirect_stdout=False,
        )

    def get_renderables(self) -> Iterator[RenderableType]:
        yield from super().get_renderables()
        if self.status:
            yield Text(self.status, "dim")
