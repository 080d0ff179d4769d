"""The command line: parse, call, and turn a user's mistake into a short message."""

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from typing import Annotated, Any

import tyro

from vlwm.cli import commands
from vlwm.config import (
    CollectConfig,
    DashboardConfig,
    DecoderConfig,
    Hardware,
    ReadConfig,
    Settings,
    StudyConfig,
    TrialConfig,
    presets,
)
from vlwm.errors import VlwmError, printable

_CPU, _READ = presets.cpu(), ReadConfig()
# Each command, and the sections whose settings it takes as flags.
_COMMANDS: dict[str, tuple[Callable[..., None], list[Settings]]] = {
    "demo": (commands.demo, [_CPU]),
    "collect": (commands.collect, [CollectConfig()]),
    "inspect": (commands.inspect, [_READ]),
    "convert": (commands.convert, [_READ]),
    "train": (commands.train, [_CPU, Hardware(), _READ, DashboardConfig()]),
    "eval": (commands.evaluate, [TrialConfig(), _CPU.plan, _CPU.guided, _READ]),
    "plan": (commands.plan, [_CPU.plan, _CPU.guided]),
    "probe": (commands.probe, [_READ]),
    "drift": (commands.drift, [_READ]),
    "imagine": (commands.imagine, [DecoderConfig(), _READ]),
    "report": (commands.report, []),
    "reproduce": (commands.reproduce, [StudyConfig(), Hardware(), _CPU]),
    "save": (commands.save, []),
    "push": (commands.push, []),
}


def main(argv: Sequence[str] | None = None) -> int:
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
        command, sections = _COMMANDS[name]
        command(**_parse(name, command, sections, flags))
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
    summaries = {name: str(command.__doc__).split(".")[0] for name, (command, _) in _COMMANDS.items()}
    listing = "\n".join(f"  {name:<11}{summary}" for name, summary in summaries.items())
    about = "Learn a world model from images and actions, then plan to a goal image."
    return f"usage: vlwm COMMAND [--help] ...\n\n{about}\n\n{listing}"


def _parse(name: str, command: Callable[..., None], sections: list[Settings], flags: list[str]) -> dict[str, Any]:
    """The command's own arguments, and those settings that were typed: the rest come from a preset or a model."""
    own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
    settings = [parameter for section in sections for parameter in _as_parameters(section)]

    def receive(**values: Any) -> dict[str, Any]:
        return values

    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own] + settings
    receive.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    receive.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    receive.__doc__ = command.__doc__
    values = tyro.cli(receive, prog=f"vlwm {name}", args=flags)
    typed = {flag[2:].split("=")[0].replace("-", "_").removeprefix("no_") for flag in flags if flag[:2] == "--"}
    untyped = {parameter.name for parameter in settings} - typed
    return {key: value for key, value in values.items() if key not in untyped}


def _as_parameters(section: Settings) -> Iterator[inspect.Parameter]:
    for spec in fields(section):
        value = getattr(section, spec.name)
        if isinstance(value, Settings):
            yield from _as_parameters(value)
        else:
            annotation = Annotated[spec.type, tyro.conf.arg(help=spec.metadata["about"])]  # type: ignore[name-defined]
            yield inspect.Parameter(spec.name, inspect.Parameter.KEYWORD_ONLY, default=value, annotation=annotation)
