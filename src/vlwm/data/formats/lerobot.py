"""LeRobot datasets: Parquet rows, with cameras as MP4 videos or as pictures in the rows.

Version 2 has a file for each episode. Version 3 joins many episodes in a file, and says where each lies.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from vlwm.data.columns import read_column, reading
from vlwm.data.formats.arrow import numeric_columns
from vlwm.data.frames import EncodedFrames
from vlwm.data.source import Source
from vlwm.data.video import VideoFrames
from vlwm.errors import VlwmError, optional_import, require
from vlwm.runtime.files import file_fault, read_json, read_rows, require_content

INFO = "meta/info.json"


def read(root: Path) -> Source:
    layout = _Layout(root)
    where, table = str(root), _Table(layout)
    columns = numeric_columns(where, table.first_row, table.rows, table.column, "episode_index")
    cameras: dict[str, Any] = {}

    def video(name: str) -> VideoFrames:
        places = [layout.video_place(episode, name) for episode in layout.episodes]
        numbers = {path: i for i, path in enumerate(dict.fromkeys(path for path, _ in places))}
        files, starts = (
            np.repeat(values, source.lengths) for values in zip(*((numbers[p], s) for p, s in places), strict=True)
        )
        seconds = starts + read_column(columns["timestamp"], "timestamp", where).ravel()
        return VideoFrames(
            list(numbers), files, (seconds * layout.info["fps"]).round().astype(np.int64), layout.info["fps"]
        )

    for name, feature in layout.info["features"].items():
        if feature["dtype"] == "video":
            cameras[name] = partial(video, name)
        elif feature["dtype"] == "image":
            cameras[name] = partial(EncodedFrames, table.rows, partial(table.pictures, name))
    source = Source.of_columns(where, f"LeRobot {layout.version}", columns, cameras=cameras)
    numbers = read_column(columns["episode_index"], "episode_index", where).ravel()[source.offsets]
    found = dict(zip(numbers.tolist(), source.lengths.tolist(), strict=True))
    listed = {episode["episode_index"]: episode["length"] for episode in layout.episodes}
    for episode in listed | found:
        require(
            listed.get(episode) == found.get(episode),
            f"{where}: episode {episode} has {found.get(episode, 0)} rows by column 'episode_index', "
            f"but {listed.get(episode, 0)} by meta/episodes.",
        )
    require(list(listed) == list(found), f"{where}: column 'episode_index' is not in the order of meta/episodes.")
    return source


class _Layout:
    def __init__(self, root: Path) -> None:
        self.parquet = optional_import("pyarrow.parquet", "lerobot")
        self.root, self.info = root, read_json(root / INFO)
        self.version = str(self.info.get("codebase_version"))
        require(self.version[:3] in ("v2.", "v3."), f"{root} is LeRobot {self.version}; vlwm reads v2 and v3.")
        self.joined = self.version.startswith("v3")
        self.episodes = sorted(self._episodes(), key=lambda episode: episode["episode_index"])
        require(self.episodes, f"{root} lists no episodes in meta/episodes.")
        total = self.info.get("total_episodes", 0)
        require(len(self.episodes) >= total, f"{root}: meta/episodes lists {len(self.episodes)} of {total} episodes.")

    def _episodes(self) -> list[dict[str, Any]]:
        if not self.joined:
            require_content(self.root / "meta/episodes.jsonl")
            return read_rows(self.root / "meta/episodes.jsonl")
        episodes = []
        for path in self.root.glob("meta/episodes/*/[!.]*.parquet"):
            require_content(path)
            with reading(str(path)), self.parquet.ParquetFile(path) as file:
                episodes += file.read([n for n in file.schema_arrow.names if not n.startswith("stats/")]).to_pylist()
        return episodes

    def data_file(self, episode: dict[str, Any]) -> Path:
        return self._path("data_path", episode, "data")

    def video_place(self, episode: dict[str, Any], camera: str) -> tuple[Path, float]:
        """The file, and the second at which the episode starts in it."""
        start = episode[f"videos/{camera}/from_timestamp"] if self.joined else 0.0
        return self._path("video_path", episode, f"videos/{camera}", video_key=camera), start

    def _path(self, template: str, episode: dict[str, Any], prefix: str, **fields: Any) -> Path:
        if self.joined:
            fields |= {name: episode[f"{prefix}/{name}"] for name in ("chunk_index", "file_index")}
        else:
            number = episode["episode_index"]
            fields |= {"episode_index": number, "episode_chunk": number // self.info["chunks_size"]}
        path = Path(self.info[template].format(**fields))
        require(not path.anchor and ".." not in path.parts, f"{self.root / INFO}: {template} leads out of the dataset.")
        return self.root / path


class _Table:
    """All the Parquet files as one table."""

    def __init__(self, layout: _Layout) -> None:
        self.parquet, self.root = layout.parquet, layout.root
        self.groups: list[tuple[Path, int]] = []
        counts = [0]
        firsts = {layout.data_file(episode): episode["episode_index"] for episode in reversed(layout.episodes)}
        self.files = sorted(firsts, key=firsts.__getitem__)
        for path in self.files:
            if fault := file_fault(path):
                raise VlwmError(f"{path}, the rows of episode {firsts[path]}, {fault}.")
            with reading(f"{path}, the rows of episode {firsts[path]},"):
                metadata = self.parquet.read_metadata(path)
            self.groups += [(path, i) for i in range(metadata.num_row_groups)]
            counts += [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]
        self.first_rows = np.cumsum(counts)
        self.rows = int(self.first_rows[-1])
        self._pictures = lru_cache(maxsize=1)(self._read_group)

    @cached_property
    def first_row(self) -> Any:
        with self.parquet.ParquetFile(self.files[0]) as file:
            return optional_import("pyarrow", "lerobot").Table.from_batches([next(file.iter_batches(1))])

    def column(self, name: str) -> Any:
        chunks: list[Any] = []
        for path in self.files:
            with reading(f"{path}: column {name!r}"), self.parquet.ParquetFile(path) as file:
                own = file.read([name], use_threads=False)[name]
                chunks += (own.cast(chunks[0].type) if chunks else own).chunks
        return optional_import("pyarrow", "lerobot").chunked_array(chunks)

    def pictures(self, name: str, rows: np.ndarray) -> Sequence[bytes | None]:
        groups = np.searchsorted(self.first_rows, rows, "right") - 1
        cells = (self._pictures(name, g)[row - self.first_rows[g]].as_py() for row, g in zip(rows, groups, strict=True))
        return [cell and cell["bytes"] for cell in cells]

    def _read_group(self, name: str, group: int) -> Any:
        path, index = self.groups[group]
        with self.parquet.ParquetFile(path) as file:
            return file.read_row_group(index, [name])[name]
