"""Progress and notes go to standard error, so that standard output holds only results."""

import os

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

SPEAKS = os.environ.get("RANK", "0") == "0"
"""Under torchrun, only the first rank prints."""
_console = Console(stderr=True, quiet=not SPEAKS, markup=False, highlight=False, emoji=False)


def note(message: str) -> None:
    _console.print(message, soft_wrap=True)


def progress_bar() -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=_console,
        refresh_per_second=2,
        redirect_stdout=False,
    )
