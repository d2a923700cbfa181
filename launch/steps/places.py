"""Where a steps job reads and writes, and whether a write would change what another place holds."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from distkit.engine.toolkit.hdf5_needs import virtual_sources
from distkit.files.formats import hdf5, hdf5_reading
from distkit.files.formats.hdf5_opening import opened
from distkit.files.formats.table import ZARR, format_for


class Place(NamedTuple):
    """Without a `dataset`, a place counts as the whole file or store."""

    key: str
    path: Path
    dataset: str | None

    def __str__(self) -> str:
        return f"job.{self.key} = {self.path}"

    @property
    def is_folder(self) -> bool:
        if self.path.exists():
            return self.path.is_dir()
        return self.path.suffix.lower() in ZARR.suffixes

    @property
    def node(self) -> Path:
        """The file, or a Zarr array's own folder, behind all links."""
        inner = (self.dataset or "").strip("/") if self.is_folder else ""
        return Path(os.path.realpath(self.path / inner))

    def overlaps(self, other: "Place") -> bool:
        """`self` is a place that the job writes."""
        if self.is_folder or other.is_folder:
            return _lies_in(self.node, other.node) or _lies_in(other.node, self.node)
        if not _is_same(self.node, other.node):
            return False
        if not (self.dataset and other.dataset):
            return True
        path = str(self.path)
        clash = hdf5.clash if hdf5.is_hdf5_at(path) else format_for(path).clash
        return clash(path, self.dataset, other.dataset)


def _is_same(first: Path, second: Path) -> bool:
    """Also by a hard link, a second mount, or another case on a disk that ignores it."""
    if first.exists() and second.exists():
        return first.samefile(second)
    is_new = not (first.exists() or second.exists())
    return is_new and first.name == second.name and _is_same(first.parent, second.parent)


def _lies_in(inner: Path, outer: Path) -> bool:
    return any(_is_same(path, outer) for path in (inner, *inner.parents))


def places_read(place: Place) -> list[Place]:
    """The input, and the other files and datasets from which an HDF5 input takes its values."""
    if not (place.path.is_file() and hdf5.is_hdf5_at(str(place.path))):
        return [place]
    with contextlib.ExitStack() as held:
        dataset = hdf5_reading.open_array(str(place.path), place.dataset, held).dataset
        return [place, *_holders(place.key, dataset)]


def _holders(key: str, dataset: Any) -> Iterator[Place]:
    """h5py has followed the links already, so `dataset.file` is the file that they lead to."""
    file = Path(dataset.file.filename)
    yield Place(key, file, dataset.name)
    for name, _, _ in dataset.external or ():
        yield from (Place(key, folder / name, None) for folder in (Path(), file.parent))
    for source in virtual_sources(dataset, opened):
        yield from _holders(key, source)
