"""Sparse matrices of which no rank ever holds the whole."""

import operator
from typing import Any

import numpy as np

import distkit as dk
from distkit.core.layout.spans import spans_of
from distkit.core.mesh import get_mesh
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.calls import note
from distkit.engine.toolkit.operands import as_tensor
from distkit.ops.sparse import assembly
from distkit.ops.sparse.matrices import csr_array


def from_shards(blocks: Any) -> csr_array:
    """The matrix whose rows are those of every rank's SciPy matrix, or list of them, in order.

    Each has all the columns. Ranks pass as many as for `distkit.from_shards`.
    """
    import scipy.sparse

    mesh, own = get_mesh(), []
    note(mesh, "sparse.from_shards")

    def read() -> list[tuple[Any, ...]]:
        for block in blocks if isinstance(blocks, list | tuple) else [blocks]:
            own.append(scipy.sparse.csr_array(block))
            own[-1].check_format()
        return [(*assembly.checked_shape(a.shape), a.nnz, a.dtype.name) for a in own]

    offers = mesh.transport.together(read)
    have = list(map(len, offers))
    want = [len(mesh.placement.shards_of(rank, sum(have) or 1)) for rank in range(len(have))]
    if have != want:
        raise ValueError(f"from_shards: ranks passed {have} matrices, but must pass {want}")
    heights, widths, sizes, dtypes = zip(*(form for offer in offers for form in offer))
    if len(set(widths)) > 1:
        raise ValueError(
            f"from_shards: each matrix must have all columns, not {sorted(set(widths))}"
        )
    shape, dtype = (sum(heights), widths[0]), np.result_type(*set(dtypes))
    parts = assembly.from_blocks(mesh, shape, spans_of(heights), spans_of(sizes), own, dtype)
    return csr_array._of(*parts)


def diags_array(
    diagonals: Any, /, *, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None
) -> csr_array:
    """A matrix with these diagonals: numbers or vectors, which may be split and need gradients."""
    if format not in (None, "csr"):
        raise ValueError(f"diags_array: the only format is 'csr', not {format!r}")
    if not np.ndim(offsets):
        is_nested = isinstance(diagonals, list | tuple) and len(diagonals) == 1
        diagonals, offsets = diagonals if is_nested else [diagonals], [offsets]
    vectors, offsets = [as_tensor(d).ravel() for d in diagonals], list(map(operator.index, offsets))
    if not vectors or not len(vectors) == len(offsets) == len(set(offsets)):
        raise ValueError(f"diags_array: {len(vectors)} diagonals need as many different offsets")
    order = len(vectors[0]) + abs(offsets[0])
    height, width = assembly.checked_shape((order, order) if shape is None else shape)
    triplets = []
    for values, offset in zip(vectors, offsets):
        length = min(height + offset, width - offset, height, width)
        if length < 0 or 1 != len(values) < length:
            raise ValueError(
                f"diags_array: {len(values)} values at offset {offset} do not fit shape "
                f"{height, width}"
            )
        steps = dk.arange(length, split=0)
        values = dk.ones_like(steps, values.dtype) * values[:length]
        triplets.append((values, steps + max(-offset, 0), steps + max(offset, 0)))
    data, *places = map(dk.concat, zip(*triplets))
    # SciPy makes floats of integers.
    return csr_array((data, places), (height, width), dtype or np.result_type(data.dtype, 1.0))


def eye_array(
    m: int, n: int | None = None, *, k: int = 0, dtype: Any = float, format: Any = None
) -> csr_array:
    """Ones on the diagonal `k`."""
    shape = m, m if n is None else n
    offset = min(max(k, -shape[0]), shape[1])
    return diags_array(1, offsets=offset, shape=shape, format=format, dtype=dtype)


def load_npz(file: Any) -> csr_array:
    """Read what `scipy.sparse.save_npz` wrote, in any format. Each rank reads only a part."""

    def header() -> tuple[str, Any, list[str]]:
        with np.load(file) as archive:
            if "format" not in archive:
                raise ValueError(f"load_npz: '{file}' does not hold a sparse matrix")
            return archive["format"].astype(str).item(), archive["shape"].tolist(), archive.files

    def load(name: str, split: int | None = 0) -> Tensor:
        return dk.load(file, dataset=name, split=split)

    kind, shape, names = get_mesh().transport.together(header)[0]
    height, width = shape = assembly.checked_shape(shape)
    if kind == "coo":
        places = load("coords", 1) if "coords" in names else (load("row"), load("col"))
        return csr_array((load("data"), (places[0], places[1])), shape)
    if kind == "dia":
        data = load("data", 1)[:, :width]
        columns = dk.zeros_like(data, int) + dk.arange(data.shape[1], split=0)
        rows = columns - load("offsets", None)[:, None]
        kept = (rows >= 0) & (rows < height) & (data != 0)
        return csr_array((data[kept], (rows[kept], columns[kept])), shape)
    if kind not in ("csr", "csc", "bsr"):
        raise ValueError(f"load_npz: '{file}' has the unknown format {kind!r}")
    data, indices, indptr = map(load, ("data", "indices", "indptr"))
    if kind == "csr":
        return csr_array((data, indices, indptr), shape)
    if kind == "csc":
        return csr_array((data, indices, indptr), (width, height)).T.tocsr()
    corners = csr_array((indices, indices, indptr))._triplets()[1:]
    inside = zip(corners, data.shape[1:], np.indices(data.shape[1:]))
    row, column = ((corner[:, None, None] * side + steps).ravel() for corner, side, steps in inside)
    return csr_array((data.ravel(), (row, column)), shape)
