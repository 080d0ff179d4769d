"""Frozen sections of settings, which check themselves and change by name."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import Field, dataclass, field, fields, replace
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any, Literal, Self, get_args, get_origin

from vlwm.errors import VlwmError, require


def setting(default: Any, about: str, low: float = -math.inf, high: float = math.inf) -> Any:
    """A dataclass field with its help text and, for a number, its inclusive limits."""
    return field(default=default, metadata={"about": about, "limits": (low, high)})


@dataclass(frozen=True, kw_only=True)
class Settings:
    def __post_init__(self) -> None:
        for spec in fields(self):
            if spec.metadata:
                object.__setattr__(self, spec.name, _checked(spec, spec.type, getattr(self, spec.name)))

    @classmethod
    def given(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `settings` that are this section's."""
        return {name: settings[name] for name in cls().flat() if name in settings}

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        return cls().updated(**cls.given(settings))

    def entries(self) -> Iterator[tuple[Field[Any], Any]]:
        """Every setting of this section and of those inside it, with its value."""
        for spec in fields(self):
            value = getattr(self, spec.name)
            yield from value.entries() if isinstance(value, Settings) else [(spec, value)]

    def flat(self) -> dict[str, Any]:
        return {spec.name: value for spec, value in self.entries()}

    def updated(self, **changes: Any) -> Self:
        """A copy with settings changed by name, in whichever section holds them."""
        require_known(changes, self.flat())
        inner = {name: value for name, value in vars(self).items() if isinstance(value, Settings)}
        own = {name: value for name, value in changes.items() if name in vars(self).keys() - inner.keys()}
        return replace(self, **own, **{name: part.updated(**part.given(changes)) for name, part in inner.items()})

    def changes_from(self, usual: Self, ignored: Collection[str] = ()) -> str:
        """The settings that differ from `usual`, as a suffix for a label."""
        before = usual.flat()
        changed = {k: v for k, v in self.flat().items() if v != before[k] and k not in ignored}
        return "".join(f"-{name}={value}" for name, value in changed.items())


def require_known(names: Iterable[str], known: Collection[str]) -> None:
    for name in sorted(set(names).difference(known)):
        hints = "".join(f" Did you mean {hint}?" for hint in get_close_matches(name, known, 1))
        raise VlwmError(f"Unknown setting: {name}.{hints}")


def _checked(spec: Field[Any], kind: Any, value: Any) -> Any:
    """`value` as plain Python, so that it can be saved. One item stands for a sequence of one."""
    wrong, origin = f"{spec.name} is {value!r:.80}; choose", get_origin(kind)
    if origin is tuple:
        items = [value] if isinstance(value, str) or not isinstance(value, Iterable) else value
        return tuple(_checked(spec, get_args(kind)[0], item) for item in items)
    if origin is Literal:
        require(value in get_args(kind), f"{wrong} one of {', '.join(get_args(kind))}.")
    elif kind in (int, float):
        low, high = spec.metadata["limits"]
        span = f" from {low} to {high}" if high < math.inf else f" of at least {low}" * (low > -math.inf)
        fits = isinstance(value, Integral if kind is int else Real) and math.isfinite(value) and low <= value <= high
        require(fits, f"{wrong} {'a whole number' if kind is int else 'a number'}{span}.")
        return int(value) if isinstance(value, Integral) else float(value)
    elif kind is bool:
        require(value in (True, False), f"{wrong} True or False.")
        return bool(value)
    elif kind is str:
        require(isinstance(value, str), f"{wrong} a name.")
    return value
