"""The error that stands for a user's mistake, as opposed to a bug."""

from importlib import import_module
from typing import Any


class VlwmError(ValueError):
    """Bad input or an impossible setting. The message names the cause; the CLI prints it alone."""


class TrainingFailed(VlwmError):
    """The loss diverged or the encoder collapsed."""


class Unfamiliar(VlwmError):
    """A frame, a goal or a state is unlike the training data, so no plan for it could be trusted."""


def require(condition: object, message: str, error: type[VlwmError] = VlwmError) -> None:
    if not condition:
        raise error(message)


def printable(text: str) -> str:
    """Names come from files, and a terminal would obey the control codes in them."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def optional_import(module: str, extra: str) -> Any:
    """A library that comes with one of the package's extras."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise VlwmError(f'This needs {error.name}; run: pip install "vlwm[{extra}]"') from None
