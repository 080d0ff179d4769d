"""The command line: parse, call, and turn a user's mistake into a short message."""

import atexit
import gc
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, get_args

import tyro

from vlwm.cli import commands
from vlwm.config import Settings, keywords, presets
from vlwm.errors import VlwmError, printable

_NAMES = "demo collect inspect convert train eval score plan probe drift imagine report reproduce export save push"
_COMMANDS: dict[str, Callable[..., None]] = {
    name: getattr(commands, "evaluate" if name == "eval" else name) for name in _NAMES.split()
}


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # torch's many objects are no garbage, and searching them takes a fifth of a short command
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    name, *flags = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help"):
        print(_overview())
        return 0
    if name == "--version":
        from importlib.metadata import version

        print(version("vlwm"))
        return 0
    try:
        if name not in _COMMANDS:
            raise VlwmError(f"Unknown command {name!r}; choose one of {', '.join(_COMMANDS)}.")
        _COMMANDS[name](**_parse(name, flags))
    except (VlwmError, OSError, MemoryError) as error:
        print(printable(f"vlwm: {error}"), file=sys.stderr)
        return 1
    except RuntimeError as error:
        if type(error).__name__ != "OutOfMemoryError":  # torch's, which is not imported here
            raise
        print(
            "vlwm: the device ran out of memory; ask for a smaller search or batch, or --device cpu.", file=sys.stderr
        )
        return 1
    except KeyboardInterrupt:
        print("vlwm: interrupted. The same command continues from the last save.", file=sys.stderr)
        return 130
    return 0


def _overview() -> str:
    summaries = {name: str(command.__doc__).split(".")[0] for name, command in _COMMANDS.items()}
    listing = "\n".join(f"  {name:<11}{summary}" for name, summary in summaries.items())
    about = "Learn a world model from images and actions, then plan to a goal image."
    return f"usage: vlwm COMMAND [--help] ...\n\n{about}\n\n{listing}"


def _parse(name: str, flags: list[str]) -> dict[str, Any]:
    """The command's own arguments, and those settings that were typed: the rest come from a preset or a model."""
    command = _COMMANDS[name]
    own = dict(inspect.signature(command).parameters)
    sections = keywords.SECTIONS[get_args(own.pop("settings").annotation)[0]] if "settings" in own else ()
    settings = [parameter for section in sections for parameter in _as_parameters(section)]

    def receive(**values: Any) -> dict[str, Any]:
        return values

    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own.values()] + settings
    receive.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    receive.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    receive.__doc__ = command.__doc__
    values = tyro.cli(receive, prog=f"vlwm {name}", args=flags)
    typed = {flag[2:].split("=")[0].replace("-", "_").removeprefix("no_") for flag in flags if flag[:2] == "--"}
    untyped = {parameter.name for parameter in settings} - typed
    return {key: value for key, value in values.items() if key not in untyped}


def _as_parameters(section: type[Settings]) -> Iterator[inspect.Parameter]:
    usual = presets.cpu()
    shown = next((part for part in (usual, *vars(usual).values()) if type(part) is section), section())
    for spec, value in shown.entries():
        annotation = Annotated[spec.type, tyro.conf.arg(help=spec.metadata["about"])]  # type: ignore[name-defined]
        yield inspect.Parameter(spec.name, inspect.Parameter.KEYWORD_ONLY, default=value, annotation=annotation)
