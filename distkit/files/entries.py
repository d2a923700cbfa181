"""An array on its way into a file, with what is to be stored beside it."""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distkit.core.layout.layouts import Shape, with_length
from distkit.engine.storage.sharded import Sharded
from distkit.files.tiles import TILE_BYTES, even_step, tile_shape

DEFAULT_DATASET = "data"
_SMALLEST_CHUNK = 1 << 16  # bytes


@dataclass(frozen=True)
class Entry:
    data: Sharded
    dtype: np.dtype  # as stored
    dataset: str | None = None
    dims: tuple[str, ...] | None = None
    attrs: Mapping[str, Any] | None = None
    chunks: Shape | None = None
    zarr_format: int | None = None
    fill: Any = None  # in Zarr, the value of absent chunks
    encode: Callable[[np.ndarray], np.ndarray] = np.asarray  # from a tile's values to stored ones
    compression: Mapping[str, Any] = field(default_factory=dict)  # in netCDF4's keywords

    @property
    def shape(self) -> Shape:
        return self.data.layout.shape

    def chunk_shape(self) -> Shape:
        """Unless given: a few MiB, and in a large array no longer than a shard."""
        layout, itemsize = self.data.layout, self.dtype.itemsize
        if self.chunks or not self.shape:
            return self.chunks or ()
        within = self.shape
        if layout.split is not None and layout.size * itemsize > TILE_BYTES * layout.num_shards:
            within = with_length(within, layout.split, max(layout.spans.counts))
        sides = list(map(even_step, within, tile_shape(within, itemsize, TILE_BYTES)))
        # An array of few rows may be the first of many appends.
        return max(sides[0], _SMALLEST_CHUNK // (itemsize * math.prod(sides[1:]))), *sides[1:]


def checked_dims(dims: Any, shape: Shape) -> tuple[str, ...] | None:
    if dims is None:
        return None
    names = (dims,) if isinstance(dims, str) else tuple(dims)
    if len(names) != len(shape) or not all(name and isinstance(name, str) for name in names):
        raise ValueError(f"dims={dims!r} must have one name for each axis of shape {shape}")
    return names


def checked_chunks(chunks: Any, shape: Shape) -> Shape | None:
    if chunks is None:
        return None
    sides = tuple(map(operator.index, np.atleast_1d(chunks)))
    if len(sides) != len(shape) or min(sides, default=1) < 1:
        raise ValueError(f"chunks={chunks} must have a positive length for each axis of {shape}")
    return sides


def member_names(dataset: str) -> list[str]:
    """The groups that lead to an array, and then its own name."""
    names = [name for name in dataset.split("/") if name not in ("", ".")]
    if ".." in names or dataset.rpartition("/")[2] in ("", "."):
        raise ValueError(f"{dataset!r} is not the name of an array inside the file")
    return names
