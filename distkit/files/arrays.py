"""`load` and `save`: one array in a .npy, .npz or HDF5 file."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from xxhash import xxh3_64_hexdigest

from distkit.devices.dtypes import is_bfloat16
from distkit.files.access import Access, naming, path_text
from distkit.files.formats import hdf5, npy, npz
from distkit.files.reading import Source, Target, fill
from distkit.files.tiles import full_tile, tile_shape
from distkit.files.versions import load_one_version, peek_one_version
from distkit.files.writing import note_save
from distkit.layout.layouts import Layout, Shape, balanced
from distkit.mesh import Mesh, get_mesh
from distkit.ops.core.arguments import checked_dtype
from distkit.ops.core.calls import note
from distkit.ops.core.operands import as_tensor, mesh_of
from distkit.profiling.recorder import timed
from distkit.storage.sharded import Sharded, slots
from distkit.tensors import Tensor

_SAMPLE_BYTES = 512


class Header(NamedTuple):
    shape: Shape
    dtype: np.dtype  # of the tensor that `load` returns


def read_header(path: Any, dataset: str | None = None) -> Header:
    """The shape and dtype of a stored array, or `load`'s error. Needs no mesh."""
    path = path_text("load", path)
    _check_dataset("load", dataset)

    def read() -> Header:
        with naming("load", path), contextlib.ExitStack() as held:
            source = _open(path, dataset, held)
            return Header(source.shape, _tensor_dtype(source))

    return peek_one_version("load", path, read)


@timed
def load(path: Any, *, split: int | None = 0, dataset: str | None = None) -> Tensor:
    """Read an array from a .npy, .npz or HDF5 file. Each rank reads only its own shards.

    Args:
        split: the axis to split; None loads the array replicated, as a 0-d one always is.
        dataset: which array of a .npz or HDF5 file; needed if it holds several.
    """
    mesh, path = get_mesh(), path_text("load", path)
    _check_dataset("load", dataset)
    note(mesh, "load", path=path, split=split, dataset=dataset)

    def begin(access: Access) -> Callable[[], Sharded]:
        access.require_visible(path)
        source = access.keep(lambda: _open(path, dataset, access.held))
        access.require_same(lambda: _fingerprint(source))
        axis = None
        if split is not None and source.shape:
            axis = normalize_axis_index(split, len(source.shape), f"load: '{path}'")
        layout = balanced(source.shape, axis, mesh.num_shards)
        return lambda: _read(mesh, layout, source)

    return Tensor(load_one_version(mesh, "load", path, path, begin))


@timed
def save(path: Any, x: Any, *, dataset: str | None = None, append: bool = False) -> None:
    """Write `x` to a .npy or HDF5 file, by the path's suffix. Each rank writes its own shards.

    The old file is replaced in one step, once the new one is whole and on the disk.

    Args:
        dataset: the HDF5 dataset to write; the file's others are kept. By default the file's only
            dataset, or "data" if it has none.
        append: extend axis 0 of the stored array, if there is one.
    """
    mesh, path = mesh_of([x]), path_text("save", path)
    _check_dataset("save", dataset)
    x = as_tensor(x, mesh, borrow=True)
    note_save(path, x, dataset=dataset, append=append)
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in (".npy", *hdf5.SUFFIXES):
        raise ValueError(f"save: '{path}' must end in .npy, or for HDF5 in .h5 or .hdf5")
    if suffix == ".npy" and dataset is not None:
        raise ValueError(f"save: '{path}': a .npy file holds one array, so leave dataset= out")
    if suffix != ".npy" and is_bfloat16(x.dtype):
        raise ValueError(
            f"save: '{path}': this format has no bfloat16; use .npy, a checkpoint or "
            "x.astype('float32')"
        )
    if append and not x.ndim:
        raise ValueError(f"save: '{path}': a 0-d array has no axis to append along; reshape it")
    with Access(mesh, "save", path) as access:
        # A link stays, and the file behind it is replaced.
        target = access.keep(lambda: os.path.realpath(path))
        if suffix == ".npy":
            npy.save(access, target, x._data, append)
        else:
            hdf5.save(access, target, x._data, dataset, append)


def _check_dataset(op: str, dataset: Any) -> None:
    if not isinstance(dataset, str | None):
        raise TypeError(f"{op}: dataset must be a name, not {type(dataset).__name__}")


def _open(path: str, dataset: str | None, held: contextlib.ExitStack) -> Source:
    """The format is told from the content, since people name files freely."""
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, "this is a folder; a checkpoint opens with load_checkpoint")
    if not stat.S_ISREG(status.st_mode) or not status.st_size:
        raise ValueError("the file is empty, or is a pipe or a device")
    file = held.enter_context(open(path, "rb", buffering=0))  # noqa: SIM115
    magic = os.pread(file.fileno(), len(npy.MAGIC), 0)
    if magic == npy.MAGIC:
        if dataset is not None:
            raise ValueError("a .npy file holds one array, so leave dataset= out")
        return npy.open_array(file, os.fstat(file.fileno()).st_size)
    if magic.startswith(npz.MAGIC):
        return npz.open_array(file, dataset, held)
    if hdf5.is_hdf5(file):
        return hdf5.open_array(path, dataset, held)
    raise ValueError(f"not a .npy, .npz or HDF5 file; it starts with {magic!r}")


def _tensor_dtype(source: Source) -> np.dtype:
    try:
        # By name, which drops the byte order and the labels of an HDF5 enumeration.
        return np.dtype(checked_dtype(source.dtype).name)
    except TypeError as error:
        raise ValueError(str(error)) from None


def _fingerprint(source: Source) -> str:
    """Copies of a file on each node's own disk are fine, as long as they are copies."""
    text = f"{_tensor_dtype(source)} of shape {source.shape}"
    if 0 in source.shape:
        return text
    shape = tile_shape(source.stored_shape, source.dtype.itemsize, _SAMPLE_BYTES)
    sample = np.empty(shape, source.dtype)
    source.read(full_tile(shape), sample)
    return f"{text} whose first values have digest {xxh3_64_hexdigest(sample.tobytes())}"


def _read(mesh: Mesh, layout: Layout, source: Source) -> Sharded:
    dtype = _tensor_dtype(source)
    targets = [Target(slot.start, slot.device, slot.empty(dtype)) for slot in slots(mesh, layout)]
    fill(source, layout.split, targets)
    return Sharded(mesh, layout, dtype, [target.block for target in targets])
