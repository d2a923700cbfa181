"""A stored array as a stream of the engine."""

import collections
import threading

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout
from distkit.core.layout.plans import Tile
from distkit.core.mesh import Mesh
from distkit.engine.storage.sharded import Sharded, Slot
from distkit.engine.storage.stream_views import from_file
from distkit.files.joining import Joined
from distkit.files.progress import progress
from distkit.files.reading import Target, fill
from distkit.files.tiles import extent, tiles

CACHE_BYTES = 1 << 26  # of decoded chunks, for all of this process's streams

_lock = threading.Lock()  # netCDF's library takes one thread at a time
_cache: collections.deque[tuple[object, Tile, np.ndarray]] = collections.deque()


def stream_of(mesh: Mesh, layout: Layout, source: Joined) -> Sharded:
    key = object()

    def read(tile: Tile) -> np.ndarray:
        out = np.empty(extent(tile), source.dtype)
        with _lock:
            for part in tiles(tile, out.itemsize, source.grain) if source.grain else [tile]:
                _read(source, key, part, out[_within(part, tile)])
        return out

    def load(slot: Slot) -> Array:
        block = slot.empty(source.dtype)
        with _lock, progress(mesh, "load", slot.size, source.dtype.itemsize) as advance:
            fill(source, layout.split, [Target(slot.start, slot.device, block)], advance)
        return block

    return from_file(mesh, layout, source.dtype, read, load)


def _within(part: Tile, whole: Tile) -> Tile:
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(part, whole))


def _read(source: Joined, key: object, tile: Tile, out: np.ndarray) -> None:
    """Chunks are decoded whole, and those that `tile` cuts are kept for the tiles beside it."""
    for owner, held, values in reversed(_cache):
        if owner is key and all(
            b.start <= a.start and a.stop <= b.stop for a, b in zip(tile, held)
        ):
            out[...] = values[_within(tile, held)]
            return
    if (wide := source.whole_chunks(tile)) == tile:
        source.read(tile, out)
        return
    values = np.empty(extent(wide), source.dtype)
    room = CACHE_BYTES - values.nbytes
    while _cache and (len(_cache) > 256 or sum(entry[2].nbytes for entry in _cache) > room):
        _cache.popleft()
    source.read(wide, values)
    _cache.append((key, wide, values))
    out[...] = values[_within(tile, wide)]
