"""Arrays that stay in their files until they are read, and what to say when reading fails."""

import math
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol
from zipfile import BadZipFile

import numpy as np

from vlwm.errors import VlwmError, require

MAX_COLUMN_BYTES = 1 << 32
# What the formats' libraries raise on a damaged file.
DAMAGE = (OSError, EOFError, ValueError, LookupError, RuntimeError, TypeError, BadZipFile, zlib.error)


class Column(Protocol):
    """A NumPy, HDF5 or zarr array, or anything else that gives a slice of its rows."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, rows: Any, /) -> Any: ...


@dataclass(frozen=True)
class LazyColumn:
    """For a file that gives a column only whole."""

    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[], np.ndarray]

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.load()[rows]


class JoinedColumn:
    """Columns of one row shape, end to end."""

    def __init__(self, parts: Sequence[Column]) -> None:
        self.parts, self.firsts = parts, np.cumsum([0] + [part.shape[0] for part in parts])
        self.shape = (int(self.firsts[-1]), *parts[0].shape[1:])
        self.dtype = np.result_type(*{part.dtype for part in parts})

    def __getitem__(self, rows: Any) -> np.ndarray:
        start, stop, _ = (slice(None) if rows is ... else rows).indices(self.shape[0])
        first, last = np.searchsorted(self.firsts, [start, max(start, stop - 1)], "right") - 1
        spans = ((i, self.firsts[i]) for i in range(first, min(last + 1, len(self.parts))))
        return np.concatenate([self.parts[i][max(0, start - offset) : stop - offset] for i, offset in spans])


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn a library's complaint into one that names `what` was being read."""
    try:
        yield
    except VlwmError:
        raise
    except DAMAGE as error:
        raise VlwmError(f"{what} is truncated or damaged: {first_line(error)}") from None


def first_line(error: Exception) -> str:
    text = f"it lacks {error}" if isinstance(error, KeyError) else str(error).strip() or type(error).__name__
    return text.splitlines()[0][:200]


def listing(names: Iterable[object], most: int = 20) -> str:
    """For a message, which stays short however many there are."""
    shown = [str(name)[:100] for name in names]
    return (", ".join(shown[:most]) or "none") + f" and {len(shown) - most:,} more" * (len(shown) > most)


def matching(names: Collection[str], wanted: str, separators: str = "/._") -> list[str]:
    """The name itself, or else those that end in it, in any case."""
    ending = re.compile(f"(^|[{separators}]){re.escape(wanted.lstrip('/'))}$", re.IGNORECASE)
    found = [wanted] if wanted in names else [name for name in names if ending.search(name)]
    return [name for name in found if not name.startswith("next")] or found  # robomimic keeps each twice


def require_loadable(column: Column, name: str, where: str) -> None:
    size = math.prod(column.shape) * column.dtype.itemsize
    require(
        size <= MAX_COLUMN_BYTES, f"{where}: column {name!r} claims {size:,} bytes; the limit is {MAX_COLUMN_BYTES:,}."
    )


def read_column(column: Column, name: str, where: str) -> np.ndarray:
    require(column.dtype.kind in "biuf", f"{where}: column {name!r} holds {column.dtype}, not numbers.")
    require_loadable(column, name, where)
    with reading(f"{where}: column {name!r}"):
        return np.asarray(column[...])
