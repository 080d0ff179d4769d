"""stable-worldmodel's Lance table: a row for each step, with pictures as JPEG bytes."""

import io
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from vlwm.data.formats.arrow import numeric_columns
from vlwm.data.frames import PICTURE_FORMATS, EncodedFrames
from vlwm.data.source import EPISODE_NUMBERS, Source
from vlwm.errors import optional_import, require


def read(path: Path) -> Source:
    table = optional_import("lance", "lance").dataset(str(path.resolve()))
    rows, schema = table.count_rows(), table.schema
    require(rows, f"{path} has no episodes.")

    def pictures(name: str, wanted: np.ndarray) -> list[bytes | None]:
        return table.take(wanted, columns=[name])[name].to_pylist()

    cameras = [field.name for field in schema if str(field.type) in ("binary", "large_binary")]
    episodes = next((name for name in EPISODE_NUMBERS if name in schema.names), schema.names[0])
    columns = numeric_columns(
        str(path), table.head(1), rows, lambda name: table.to_table(columns=[name])[name], episodes
    )
    opened = {name: partial(EncodedFrames, rows, partial(pictures, name)) for name in cameras}
    source = Source.of_columns(str(path), "Lance", columns, cameras=opened)
    source.grey = [name for name in cameras if not any(map(_in_colour, pictures(name, np.array([0, rows - 1]))))]
    return source


def _in_colour(content: bytes | None) -> bool:
    with suppress(OSError, Image.DecompressionBombError):
        return Image.getmodebase(Image.open(io.BytesIO(content or b""), formats=PICTURE_FORMATS).mode) != "L"
    return False
