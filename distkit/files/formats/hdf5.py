"""Writing HDF5 files, through any build of h5py, by one rank at a time."""

import math
import os
import posixpath
import shutil
from typing import IO, Any

from distkit.core.layout.layouts import Layout, Shape, with_length
from distkit.engine.storage.sharded import Sharded
from distkit.files.access import Access
from distkit.files.attributes import carried_over
from distkit.files.entries import DEFAULT_DATASET, Entry
from distkit.files.formats.hdf5_opening import damage_reported, library, opened
from distkit.files.formats.hdf5_scales import ties_moved
from distkit.files.staging import has_content, require_room
from distkit.files.tiles import even_step, tile_shape
from distkit.files.writing import own_tiles, sync

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SMALLEST_CHUNK, _LARGEST_CHUNK = 1 << 12, 1 << 20  # bytes
_INDEX_BYTES, _METADATA_BYTES = 256, 1 << 16  # ample, for one chunk and for one dataset


def superblock_of(file: IO[bytes]) -> int | None:
    """The signature is first, or follows a user block of 512, 1024, ... bytes, as MATLAB writes."""
    size, offset = os.fstat(file.fileno()).st_size, 0
    while offset < size:
        if os.pread(file.fileno(), len(_SIGNATURE), offset) == _SIGNATURE:
            return offset
        offset = max(512, 2 * offset)
    return None


def is_hdf5_at(path: str) -> bool:
    if not has_content(path):
        return False
    with open(path, "rb") as file:
        return superblock_of(file) is not None


def keep_writers_out(access: Access, target: str) -> None:
    """Until `access` ends: whatever was written to `target` after its copying would be lost."""

    @damage_reported()
    def lock() -> None:
        if has_content(target):
            access.held.enter_context(opened(target, "r"))

    access.on_rank(0, lock)


def write_draft(access: Access, target: str, draft: str, entry: Entry) -> None:
    """Make `draft` the file `target` with `entry` in it; or add that to an earlier draft."""
    base = access.on_rank(0, lambda: draft if has_content(draft) else target)
    if base == target:
        keep_writers_out(access, target)
    name, _ = access.on_rank(0, lambda: survey(base, entry.dataset))
    access.on_rank(0, lambda: _start(base, draft, name, entry))
    _write_in_turns(access, draft, name, entry.data)


def _full_name(name: str) -> str:
    """The one spelling of `x`, `/x` and `./x`."""
    return posixpath.normpath("/" + name.lstrip("/"))


@damage_reported()
def clash(path: str, first: str, second: str) -> bool:
    """Whether two names cannot be separate datasets of the file, which need not exist yet."""
    names = [_full_name(first), _full_name(second)]
    if posixpath.commonpath(names) in names:
        return True
    if not has_content(path):
        return False
    with opened(path, "r") as file:
        found = file.get(first)
        return found is not None and bool(found == file.get(second))


@damage_reported()
def survey(target: str, name: str | None) -> tuple[str, bool]:
    """The dataset to write, and whether the file has it."""
    if name and name.rpartition("/")[2] in ("", "."):
        raise ValueError(f"{name!r} names a group, not a dataset; choose a name inside it")
    name = name or DEFAULT_DATASET
    if not has_content(target):
        return name, False
    with opened(target, "r") as file:
        _require_own(file, name)
        _require_groups_above(file, name)
        if name in file and not isinstance(file[name], library().Dataset):
            raise ValueError(f"{name!r} is a group, not a dataset; choose a name inside it")
        return name, name in file


@damage_reported()
def _start(target: str, draft: str, name: str, entry: Entry) -> None:
    """Make `draft` a copy of the file, with a new, unwritten dataset."""
    copied, data = has_content(target), entry.data
    if copied and target != draft:
        shutil.copyfile(target, draft)
    shape = data.layout.shape
    chunks = _chunks(data.layout, data.dtype.itemsize)
    _require_room(draft, data, chunks)
    with opened(draft, "r+" if copied else "w") as file, ties_moved(file, name):
        attributes = entry.attrs or {}
        if name in file:
            if entry.attrs is None:
                attributes = carried_over(file[name].attrs, file[name].dtype, data.dtype)
            del file[name]
        made = file.create_dataset(name, shape, data.dtype, **_growable(shape, chunks))
        made.attrs.update(attributes)


def _require_own(file: Any, name: str) -> None:
    """A write through an external link would change another file, and not atomically."""
    parts = name.split("/")
    for count in range(1, len(parts) + 1):
        found = file.get("/".join(parts[:count]) or "/")
        if found is not None and found.file != file:
            raise ValueError(f"{name!r} is a link into '{found.file.filename}'; save to that file")


def _require_groups_above(file: Any, name: str) -> None:
    above = _full_name(name)
    while (above := posixpath.dirname(above)) != "/":
        if isinstance(file.get(above), library().Dataset):
            raise ValueError(f"{name!r} cannot be made: {above!r} is a dataset, not an HDF5 group")


def _chunks(layout: Layout, itemsize: int) -> Shape:
    """Whole rows where they fit, and room to grow for an array of few."""
    shape = within = layout.shape
    if not shape:
        return ()
    if layout.split and layout.size * itemsize > _LARGEST_CHUNK * layout.num_shards:
        # A chunk is read and written again for every shard that has a part of it.
        within = with_length(shape, layout.split, max(layout.spans.counts))
    most = tile_shape(within, itemsize, _LARGEST_CHUNK)
    sides = [even_step(length, step) for length, step in zip(shape, most)]
    return max(sides[0], _SMALLEST_CHUNK // (itemsize * math.prod(sides[1:]))), *sides[1:]


def _growable(shape: Shape, chunks: Shape) -> dict[str, Any]:
    """The options of a dataset that `append` can extend."""
    if not shape:
        return {}
    h5py = library()
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    # HDF5 reuses a replaced dataset's space only until the file is closed.
    creation.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    creation.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    limits = (None, *(length or None for length in shape[1:]))
    return {"chunks": chunks, "maxshape": limits, "dcpl": creation}


def _require_room(path: str, data: Sharded, chunks: Shape) -> None:
    """Try the space out first: HDF5 can leave a file damaged if a write fails halfway."""
    count = math.prod(math.ceil(length / side) for length, side in zip(data.layout.shape, chunks))
    each = math.prod(chunks) * data.dtype.itemsize + _INDEX_BYTES
    require_room(path, count * each + _METADATA_BYTES)


def _write_in_turns(access: Access, draft: str, name: str, data: Sharded) -> None:
    @damage_reported()
    def write() -> None:
        with opened(draft, "r+") as file:
            dataset = file[name]
            for tile, values in own_tiles(data, data.dtype):
                dataset[tile] = values
        sync(draft)

    place, layout = access.mesh.placement, data.layout
    for rank in range(access.mesh.num_ranks):
        if place.shards_of(rank, layout.num_shards or 1):
            access.on_rank(rank, write)
