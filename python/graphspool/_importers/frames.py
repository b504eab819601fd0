"""A `TensorFrame` as columns of a store. `docs/formats.md` describes them."""

from typing import Any

import numpy as np

from .._arrays import LiveArray, is_instance
from .._base import is_tensor, to_numpy
from .._engine import FramePart
from .spec import Context, Source
from .work import Appender, row_ranges


def is_frame(value: Any) -> bool:
    return is_instance(value, "torch_frame", "TensorFrame") and bool(value.feat_dict)


def frame_columns(
    key: str, frame: Any, context: Context
) -> tuple[dict[str, Source], list[FramePart]]:
    columns: dict[str, Source] = {}
    parts = []
    for stype, features in frame.feat_dict.items():
        names = frame.col_names_dict[stype]
        for inner, value in features.items() if isinstance(features, dict) else [(None, features)]:
            name = f"{key}.{stype.value}" + ("" if inner is None else f".{inner}")
            if is_tensor(value):
                columns[name], part = LiveArray.of(value, name), FramePart(name, "dense", names, [])
            elif is_instance(value, "torch_frame.data", "MultiEmbeddingTensor"):
                starts = value.offset.tolist()
                columns[name] = LiveArray.of(value.values.reshape(len(frame), starts[-1]), name)
                part = FramePart(name, "embedding", names, starts)
            else:
                part = FramePart(name, "nested", names, [])
                columns[name], columns[f"{name}.lengths"] = _padded(value, context)
            parts.append(part)
    if frame.y is not None:
        columns[f"{key}.y"] = LiveArray.of(frame.y, f"{key}.y")
        parts.append(FramePart(f"{key}.y", "target", [], []))
    return columns, parts


def _padded(nested: Any, context: Context) -> tuple[Source, Source]:
    """Each row's lists end to end, with zeros up to the longest row, and the lists' lengths."""
    lists, lengths = nested.num_cols, Appender(context, np.int32, (nested.num_cols,))

    def bounds_of(start: int, stop: int) -> np.ndarray:
        return to_numpy(nested.offset[start * lists : stop * lists + 1])

    width = 1
    for start, stop in row_ranges(context, nested.num_rows, 8 * lists):
        lengths.add(own := np.diff(bounds_of(start, stop)).reshape(-1, lists))
        width = max(width, int(own.sum(1).max()))
    values = Appender(context, to_numpy(nested.values[:0]).dtype, (width,))
    for start, stop in row_ranges(context, nested.num_rows, 8 * (width + lists)):
        bounds = bounds_of(start, stop)[::lists]
        rows = np.zeros((stop - start, width), values.dtype)
        is_value = np.arange(width) < np.diff(bounds)[:, None]
        rows[is_value] = to_numpy(nested.values[int(bounds[0]) : int(bounds[-1])])
        values.add(rows)
    return values.array, lengths.array
