"""Telling whether a file, or a part of a Zarr store, has changed since it was first seen."""

import errno
import itertools
import os
from typing import Any, NamedTuple

from distkit.core.layout.plans import Tile
from distkit.engine.storage.copies import identity
from distkit.files.formats import zarr_folders


class Stamp(NamedTuple):
    path: str
    version: Any
    newest: int  # when the last file or folder in a store was changed

    @classmethod
    def of(cls, path: str) -> "Stamp":
        inner = (
            os.path.join(folder, name)
            for folder, _, files in os.walk(path)
            for name in (".", *files)
        )
        return cls(path, _version(path), max(map(_changed_at, inner), default=0))

    def require_current(self, array: Any = None, tile: Tile = ()) -> None:
        """Zarr's library rewrites a chunk and nothing else, so `array`'s in `tile` count too."""
        is_current = _version(self.path) == self.version
        if is_current and array is not None and self.newest:
            is_current = all(_changed_at(path) <= self.newest for path in _chunks(array, tile))
        if not is_current:
            raise OSError(
                errno.ESTALE,
                "it has changed since it was opened, or the ranks see separate copies of it; "
                "load it again, from a folder that all ranks share",
            )


def _version(path: str) -> Any:
    return identity(zarr_folders.metadata_of(path) or path)


def _changed_at(path: str) -> int:
    """A file that is absent last changed no later than its folder."""
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return os.lstat(path).st_ctime_ns


def _chunks(array: Any, tile: Tile) -> list[str]:
    folder = os.path.abspath(array.store.root / array.path)
    spans = (
        range(s.start // n, -(-s.stop // n)) for s, n in zip(tile, array.shards or array.chunks)
    )
    keys = map(array.metadata.encode_chunk_key, itertools.product(*spans))
    return [os.path.join(folder, key) for key in keys]
