"""Arrow's nested lists as NumPy arrays, for Lance and Parquet."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from vlwm.data.columns import Column, LazyColumn
from vlwm.errors import VlwmError


def numeric_columns(
    where: str, first_row: Any, rows: int, load: Callable[[str], Any], episodes: str
) -> dict[str, Column]:
    """The columns that hold numbers, judged by the table `first_row`. `load` gives one whole, as a chunked array."""

    def values(name: str, array: Any) -> np.ndarray:
        count, shape, array = len(array), [], array.combine_chunks()
        while hasattr(array := getattr(array, "storage", array), "value_lengths"):
            widths = array.value_lengths().fill_null(-1).to_numpy()
            if (odd := (widths != widths[0]) | (widths < 0)).any():
                episode = load(episodes)[odd.argmax() * count // len(widths)]
                raise VlwmError(f"{where}: column {name!r} has a missing or misshapen value in episode {episode}.")
            shape.append(int(widths[0]))
            array = array.flatten()
        return array.to_numpy(zero_copy_only=False).reshape(count, *shape)

    columns: dict[str, Column] = {}
    for field in first_row.schema:
        if _holds_numbers(field.type):
            sample = values(field.name, first_row[field.name])
            whole = cache(partial(lambda name: values(name, load(name)), field.name))
            columns[field.name] = LazyColumn((rows, *sample.shape[1:]), sample.dtype, whole)
    return columns


def _holds_numbers(kind: Any) -> bool:
    from pyarrow import types

    kind = getattr(kind, "storage_type", kind)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return _holds_numbers(kind.value_type)
    return types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
