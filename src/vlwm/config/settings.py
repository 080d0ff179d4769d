"""Frozen sections of settings, which check themselves and change by name."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self, get_args, get_origin

from vlwm.errors import require


def setting(default: Any, about: str, low: float = -math.inf, high: float = math.inf) -> Any:
    """A dataclass field with its help text and, for a number, its inclusive limits."""
    return field(default=default, metadata={"about": about, "limits": (low, high)})


@dataclass(frozen=True, kw_only=True)
class Settings:
    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            if get_origin(spec.type) is Literal:
                choices = get_args(spec.type)
                require(value in choices, f"{spec.name} is {value!r}; choose one of {', '.join(choices)}.")
            elif spec.type in (int, float):
                low, high = spec.metadata["limits"]
                kind = "a whole number" if spec.type is int else "a number"
                span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
                require(
                    isinstance(value, int | spec.type) and math.isfinite(value) and low <= value <= high,
                    f"{spec.name} is {value!r}; choose {kind} {span}.",
                )

    @classmethod
    def taken_from(cls, settings: dict[str, Any]) -> Self:
        """This section, built from its own entries of `settings`, which are removed from it."""
        return cls(**{spec.name: settings.pop(spec.name) for spec in fields(cls) if spec.name in settings})

    def flat(self) -> dict[str, Any]:
        """Every setting of this section and those inside it, by name."""
        values: dict[str, Any] = {}
        for spec in fields(self):
            value = getattr(self, spec.name)
            values |= value.flat() if isinstance(value, Settings) else {spec.name: value}
        return values

    def updated(self, **changes: Any) -> Self:
        """A copy with settings changed by name, in whichever section holds them."""
        unknown = changes.keys() - self.flat().keys()
        require(not unknown, f"Unknown setting: {', '.join(sorted(unknown))}.")
        own = {}
        for spec in fields(self):
            value = getattr(self, spec.name)
            if isinstance(value, Settings):
                own[spec.name] = value.updated(**{k: changes[k] for k in changes.keys() & value.flat()})
            elif spec.name in changes:
                own[spec.name] = changes[spec.name]
        return replace(self, **own)

    def changes_from(self, usual: Self, ignored: Collection[str] = ()) -> str:
        """The settings that differ from `usual`, as a suffix for a label."""
        before = usual.flat()
        changed = {k: v for k, v in self.flat().items() if v != before[k] and k not in ignored}
        return "".join(f"-{name}={value}" for name, value in changed.items())
