"""LeRobot datasets: Parquet rows, with cameras as MP4 videos or as pictures in the rows.

Version 2 has a file for each episode. Version 3 joins many episodes in a file, and says where each lies.
"""

import glob
import re
from collections.abc import Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path
from string import Formatter
from typing import Any

import numpy as np

from vlwm.data.columns import DAMAGE, first_line, read_column, reading
from vlwm.data.formats.arrow import numeric_columns
from vlwm.data.formats.lerobot_video import Place, open_camera
from vlwm.data.frames import EncodedFrames, StoredFrames, in_colour
from vlwm.data.levels import NoPicture
from vlwm.data.screening import describe
from vlwm.data.source import Source, rate
from vlwm.errors import optional_import, require
from vlwm.runtime.files import file_fault, read_json, read_rows, require_content

INFO = "meta/info.json"
_MOST_EPISODES = 10**6


def read(root: Path) -> Source:
    layout, where = _Layout(root), str(root)
    table = _Table(layout)
    columns = numeric_columns(where, table.first_row, table.rows, table.column, "episode_index")
    features = layout.info["features"]
    pictures = {name: feature for name, feature in features.items() if feature["dtype"] in ("video", "image")}

    def camera(name: str) -> StoredFrames:
        require(not _is_depth(pictures[name]), "holds depth, not pictures; choose another --camera", NoPicture)
        if pictures[name]["dtype"] == "image":
            return EncodedFrames(table.rows, partial(table.pictures, name))
        times = np.full(table.rows, np.nan)
        if "timestamp" in columns:
            times = read_column(columns["timestamp"], "timestamp", where).ravel().astype(float)
        seconds = dict(zip(table.numbers, np.split(times, offsets[1:]), strict=True))
        on_disk = layout.on_disk("video_path", video_key=name) if layout.joined else []
        return open_camera([layout.video_place(number, name) for number in layout.episodes], on_disk, seconds)

    lengths = np.array(table.lengths)
    offsets = np.cumsum(lengths) - lengths
    return Source(
        name=where,
        format=f"LeRobot {layout.version}",
        columns=columns,
        cameras={name: partial(camera, name) for name in pictures},
        grey=[name for name, feature in pictures.items() if _is_depth(feature) or not in_colour(feature["shape"])],
        lengths=lengths,
        offsets=offsets,
        numbers=np.array(table.numbers),
        broken=table.broken,
        names={name: _names(feature.get("names")) for name, feature in features.items()},
        fps=rate(layout.info.get("fps")),
    )


def _is_depth(feature: dict[str, Any]) -> bool:
    about = (feature.get("video_info") or {}) | (feature.get("info") or {})
    return bool(about.get("is_depth_map") or about.get("video.is_depth_map"))


def _names(names: Any) -> tuple[str, ...]:
    """Recorders write a list, a list of lists, lists by group as in {"motors": [...]}, or each name's index."""
    if isinstance(names, dict):
        indexed = all(isinstance(index, int) for index in names.values())
        names = sorted(names, key=names.__getitem__) if indexed else list(names.values())
    if isinstance(names, list):
        return tuple(name for part in names for name in _names(part))
    return () if names is None else (str(names),)


class _Layout:
    def __init__(self, root: Path) -> None:
        self.parquet = optional_import("pyarrow.parquet", "lerobot")
        # Arrow would take a relative path with a colon for an address.
        self.name, self.root, self.info = str(root), root.resolve(), read_json(root / INFO)
        self.version = str(self.info.get("codebase_version"))
        require(self.version[:3] in ("v2.", "v3."), f"{root} is LeRobot {self.version}; vlwm reads v2 and v3.")
        self.joined = self.version.startswith("v3")
        self.episodes = dict(sorted({entry["episode_index"]: entry for entry in self._episodes()}.items()))
        require(self.episodes, f"{root} lists no episodes in meta/episodes.")

    def _episodes(self) -> list[dict[str, Any]]:
        if not self.joined:
            require_content(self.root / "meta/episodes.jsonl")
            return read_rows(self.root / "meta/episodes.jsonl")
        episodes = []
        for path in sorted(self.root.glob("meta/episodes/*/[!.]*.parquet")):
            require_content(path)
            with reading(str(path)), self.parquet.ParquetFile(path) as file:
                episodes += file.read([n for n in file.schema_arrow.names if not n.startswith("stats/")]).to_pylist()
        return episodes

    def unlisted(self) -> set[int]:
        """Episodes that are counted in the total, but whose entries have not come."""
        total = min(self.info.get("total_episodes") or 0, _MOST_EPISODES)
        return set(range(total)) - self.episodes.keys() if len(self.episodes) < total else set()

    def data_file(self, number: int) -> Path:
        return self._path("data_path", number, "data")

    def video_place(self, number: int, camera: str) -> Place:
        entry, prefix = self.episodes[number], f"videos/{camera}"
        span = (entry[f"{prefix}/from_timestamp"], entry[f"{prefix}/to_timestamp"]) if self.joined else None
        return Place(number, self._path("video_path", number, prefix, video_key=camera), span)

    def on_disk(self, template: str, **fields: str) -> list[Path]:
        """The files that fit a template, in the order of their numbers."""
        parts = Formatter().parse(self.info[template])
        pattern = "".join(
            glob.escape(text) + (glob.escape(fields[name]) if name in fields else "[0-9]*" if name else "")
            for text, name, _, _ in parts
        )
        paths = self.root.glob(str(self._inside(template, pattern)))
        return sorted(paths, key=lambda path: [int(digits) for digits in re.findall(r"\d+", str(path))])

    def _path(self, template: str, number: int, prefix: str, **fields: Any) -> Path:
        chunk, file = number // (self.info.get("chunks_size") or 1000), number
        if self.joined:
            chunk, file = (self.episodes[number][f"{prefix}/{name}"] for name in ("chunk_index", "file_index"))
        # Converters mix the fields of the two versions.
        fields |= {"episode_index": number, "episode_chunk": chunk, "chunk_index": chunk, "file_index": file}
        unknown = {name for _, name, _, _ in Formatter().parse(self.info[template]) if name} - fields.keys()
        require(not unknown, f"{self.name}/{INFO}: {template} has the unknown field {min(unknown, default='')!r}.")
        return self.root / self._inside(template, self.info[template].format(**fields))

    def _inside(self, template: str, text: str) -> Path:
        path = Path(text)
        require(not path.anchor and ".." not in path.parts, f"{self.name}/{INFO}: {template} leads out of the dataset.")
        return path


class _Table:
    """The rows of every episode that has any, end to end in the order of their numbers."""

    def __init__(self, layout: _Layout) -> None:
        self.layout, self.parquet = layout, layout.parquet
        self.broken = {number: f"episode {number} is not in meta/episodes" for number in layout.unlisted()}
        self.group_starts: dict[Path, np.ndarray] = {}
        self.places = self._find_episodes()
        """For each episode, its file, its first row there and its length."""
        require(self.places, describe(layout.name, self.broken, 0))
        self.numbers, self.lengths = list(self.places), [length for *_, length in self.places.values()]
        self.first_rows = np.cumsum([0, *self.lengths])
        self.rows = int(self.first_rows[-1])
        self._pictures = lru_cache(maxsize=2)(self._read_group)

    def _find_episodes(self) -> dict[int, tuple[Path, int, int]]:
        """Version 3's rows say whose they are, which holds even where `file_index` is stale."""
        layout, places, faults = self.layout, {}, {}
        listed = {number: layout.data_file(number) for number in layout.episodes}
        found: dict[int, list[tuple[Path, int, int]]] = {}
        owners = {path: number for number, path in listed.items()}
        for path in dict.fromkeys([*owners, *(layout.on_disk("data_path") if layout.joined else ())]):
            try:
                if fault := file_fault(path):
                    faults[path] = fault
                    continue
                with self.parquet.ParquetFile(path) as file:
                    counts = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
                    owner = file.read(["episode_index"])[0] if layout.joined else [owners[path]] * sum(counts)
                numbers = np.array(np.asarray(owner).tolist(), int).ravel()
            except DAMAGE as error:
                faults[path] = f"is truncated or damaged: {first_line(error)}"
                continue
            self.group_starts[path] = np.cumsum([0, *counts])
            firsts = np.flatnonzero(np.diff(numbers, prepend=-1))
            for first, length in zip(firsts.tolist(), np.diff(firsts, append=len(numbers)).tolist(), strict=True):
                found.setdefault(numbers[first], []).append((path, first, length))
        for number, path in listed.items():
            own, length = found.get(number, []), layout.episodes[number]["length"]
            own = [place for place in own if place[0] == path] or own
            if len(own) == 1 and own[0][2] == length:
                places[number] = own[0]
            elif not own and path in faults:
                self.broken[number] = f"{path}, the rows of episode {number}, {faults[path]}"
            else:
                counted = " + ".join(str(place[2]) for place in own[:5]) or 0
                self.broken[number] = (
                    f"episode {number} has {counted} rows by column 'episode_index', but {length} by meta/episodes"
                )
        return places

    @cached_property
    def first_row(self) -> Any:
        with self.parquet.ParquetFile(self.places[self.numbers[0]][0]) as file:
            return optional_import("pyarrow", "lerobot").Table.from_batches([next(file.iter_batches(1))])

    def column(self, name: str) -> Any:
        @lru_cache(maxsize=1)
        def whole(path: Path) -> Any:
            with reading(f"{path}: column {name!r}"), self.parquet.ParquetFile(path) as file:
                return file.read([name], use_threads=False)[name].cast(self.first_row[name].type)

        parts = (whole(path).slice(first, length) for path, first, length in self.places.values())
        return optional_import("pyarrow", "lerobot").chunked_array([chunk for part in parts for chunk in part.chunks])

    def pictures(self, name: str, rows: np.ndarray) -> Sequence[bytes | None]:
        cells = []
        for row, episode in zip(rows, np.searchsorted(self.first_rows, rows, "right") - 1, strict=True):
            path, first, _ = self.places[self.numbers[episode]]
            starts, place = self.group_starts[path], first + row - self.first_rows[episode]
            group = int(np.searchsorted(starts, place, "right")) - 1
            cells.append(self._pictures(name, path, group)[place - starts[group]].as_py())
        return [cell and cell["bytes"] for cell in cells]

    def _read_group(self, name: str, path: Path, group: int) -> Any:
        with self.parquet.ParquetFile(path) as file:
            return file.read_row_group(group, [name])[name]
