"""Writes that a crash cannot leave half done, and one writer to a folder."""

import errno
import gzip
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from vlwm.errors import VlwmError, require

_LFS_POINTER = b"version https://git-lfs"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that becomes `path` if the block finishes."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise VlwmError(
                f"The disk is full, so {path} was not written. Free some space, and run the same command again."
            ) from None
        raise
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def exclusive(folder: Path, *subfolders: str) -> Iterator[None]:
    """Create `folder` and keep other writers out of it and its `subfolders`. The lock dies with the process."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise VlwmError(f"Another process is writing {folder}; wait for it or choose another --out.") from None
    try:
        for own in (".", *subfolders):
            for abandoned in (folder / own).glob(".*.[0-9]*.tmp"):
                abandoned.unlink(missing_ok=True)
        yield
    finally:
        lock.release()
        (folder / ".lock").touch()  # it also marks the folder as ours, and on Windows a release deletes it


def portable_path(path: Path, start: Path) -> str:
    """Relative to `start`, so that the two can move together, unless they are on different drives."""
    try:
        return os.path.relpath(path, start).replace(os.sep, "/")
    except ValueError:
        return path.as_posix()


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def write_rows(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    write_text(path, "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))


def file_fault(path: Path) -> str | None:
    """What is wrong with a file that has no real content, as the rest of a sentence."""
    if not path.is_file():
        return "is missing"
    with path.open("rb") as file:
        head = file.read(len(_LFS_POINTER))
    return (
        "is a Git LFS pointer, not the data; run git lfs pull" if head == _LFS_POINTER else None if head else "is empty"
    )


def require_content(path: Path) -> None:
    if fault := file_fault(path):
        raise VlwmError(f"{path} {fault}.")


def read_json(path: Path) -> Any:
    require_content(path)
    return _parse(path.read_bytes(), str(path))


def read_rows(path: Path) -> list[dict[str, Any]]:
    content = path.read_bytes() if path.exists() else b""
    try:
        lines = (gzip.decompress(content) if path.suffix == ".gz" else content).splitlines()
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise VlwmError(f"{path} is damaged: {error}.") from None
    return [_parse(line, f"{path}, line {n},") for n, line in enumerate(lines, 1) if line.strip()]


def require_same(place: Path, kind: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    """Work goes on in `place` only under the settings that began it."""
    changed = [f"{k} was {old.get(k)}, is now {new.get(k)}" for k in {**old, **new} if old.get(k) != new.get(k)]
    require(not changed, f"{place} holds a different {kind} ({'; '.join(changed)}); choose another --out.")


def require_ours(path: Path, mark: str, kind: str) -> None:
    """An output replaces only an earlier one, which has `mark` near its start."""
    require(not path.is_dir(), f"{path} is a folder; give --out the name of a file.")
    if path.exists():
        with path.open("rb") as file:
            require(mark.encode() in file.read(512), f"{path} exists, and is no {kind}; choose another --out.")


def _parse(text: bytes, where: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise VlwmError(f"{where} is not valid JSON: {error}.") from None
