"""Extending an HDF5 dataset in place, so that a kill leaves the old rows or all of the new."""

import contextlib
import functools
import os

from distkit.core.devices.cpu import HOST
from distkit.core.layout.layouts import Shape, balanced
from distkit.core.layout.plans import Tile
from distkit.engine.storage.exchange import relaid
from distkit.engine.storage.sharded import Sharded
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.hdf5_needs import register_filters
from distkit.files import journal
from distkit.files.access import Access
from distkit.files.entries import Entry
from distkit.files.formats.hdf5 import superblock_of, survey
from distkit.files.formats.hdf5_opening import damage_reported, library, patiently
from distkit.files.formats.hdf5_reading import Hdf5Source
from distkit.files.staging import refuse_own_writer
from distkit.files.tiles import full_tile, shifted, tiles
from distkit.files.writing import check_appendable
from distkit.ops.indexing.reading import getitem


def append(access: Access, target: str, draft: str, entry: Entry) -> bool:
    """Rank 0 writes for all, so that one process holds the lock and sees every change."""
    name, exists = access.on_rank(0, lambda: survey(target, entry.dataset))
    if not exists:
        return False
    access.everywhere(lambda: refuse_own_writer(target))
    data, growth = entry.data, _Growth(access.held)
    first_row, chunks = access.on_rank(0, lambda: growth.begin(target, draft, name, data))
    rows = shifted(full_tile(data.layout.shape), 0, first_row)
    for slab in tiles(rows, data.dtype.itemsize, chunks):
        part = _on_first_rank(data, shifted(slab, 0, -first_row))
        access.on_rank(0, functools.partial(growth.write, slab, part))
    access.on_rank(0, growth.commit)
    return True


class _Growth:
    def __init__(self, held: contextlib.ExitStack) -> None:
        self.held = held

    @damage_reported()
    def begin(self, target: str, draft: str, name: str, data: Sharded) -> tuple[int, Shape]:
        """The first new row, and the shape of a chunk."""
        file, scratch = (
            self.held.enter_context(open(path, "r+b", buffering=0))  # noqa: SIM115
            for path in (target, draft)
        )
        patiently(lambda: journal.lock(file.fileno()))
        self.base = superblock_of(file) or 0
        end = _end_of_data(file.fileno(), self.base)
        self.changes = journal.Transaction(target, file.fileno(), end, scratch)
        self.rollback = self.held.enter_context(contextlib.ExitStack())
        self.rollback.callback(self.changes.roll_back)
        self.file = self.held.enter_context(library().File(self.changes, "r+"))
        self.dataset = self.file[name]
        register_filters(self.dataset)
        first_row = _check_growth(Hdf5Source(self.dataset), name, data)
        self.dataset.resize(first_row + data.layout.shape[0], 0)
        return first_row, self.dataset.chunks

    @damage_reported()
    def write(self, slab: Tile, part: Sharded) -> None:
        try:
            self.dataset[slab] = HOST.put(part.blocks[0])
        finally:
            self.changes.check()

    @damage_reported()
    def commit(self) -> None:
        # The newer `h5o.get_info` would read the whole index of chunks.
        header = self.base + library().h5g.get_objinfo(self.dataset.id).objno[0]
        self.file.close()
        self.changes.commit(functools.partial(self._turn, header))
        self.rollback.pop_all()

    def _turn(self, header: int, offset: int, length: int) -> tuple[int, int]:
        """An order of changes in which even a program that ignores the journal finds whole data.

        The superblock makes the file longer, then come the chunks and their index, and last the
        header with the new shape. A node of the index that splits gives entries away, so its
        parent must know the new node first.
        """
        if offset == self.base:
            return 0, 0
        if offset <= header < offset + length:
            return 3, 0
        start = self.changes.read_at(offset, 6)
        return (2, -start[5]) if start.startswith(b"TREE") else (1, 0)


def _end_of_data(fd: int, base: int) -> int:
    """As the superblock at `base` says. After it may lie the remains of a killed append."""
    block = os.pread(fd, 128, base)
    version = block[8]
    width, first = (block[13], 24 + 4 * version) if version < 2 else (block[9], 12)
    # The third of its addresses is the end, and the first is where the superblock once lay.
    made_at, _, end = (
        int.from_bytes(block[first + i * width :][:width], "little") for i in range(3)
    )
    return end - made_at + base


def _check_growth(old: Hdf5Source, name: str, data: Sharded) -> int:
    """The number of rows so far, if `data` can follow them."""
    check_appendable(old, data)
    length, limit = old.shape[0] + data.layout.shape[0], old.dataset.maxshape[0]
    if not old.grain or (limit is not None and length > limit):
        raise ValueError(
            f"dataset {name!r} was made with at most {limit} rows, so it cannot grow to "
            f"{length}; load it and save it once, which lifts the limit"
        )
    return old.shape[0]


def _on_first_rank(data: Sharded, slab: Tile) -> Sharded:
    part = getitem(Tensor(data), slab)._data
    return relaid(part, balanced(part.layout.shape, part.layout.split, 1))
