"""`A @ x`, `A.T @ x` and the sampled product. The gradients of each are the other two."""

from typing import Any

import numpy as np

from distkit.core.devices.arrays import to_host
from distkit.core.devices.base import Array
from distkit.core.devices.cpu import HOST
from distkit.engine.storage.sharded import Slot, accumulator, compute
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.movement import relayout
from distkit.engine.toolkit.operands import cast
from distkit.engine.toolkit.recording import frozen, record
from distkit.ops.linalg.vectors import conjugated
from distkit.ops.sparse.pattern import Fetch, Pattern

# The sampled product takes this many elements of each factor at a time.
_SAMPLED = 1 << 18


def _multiply(slot: Slot, fetch: Fetch, transposed: bool, data: Array, x: Array) -> Array:
    indptr, indices, width, _ = fetch.readers[slot.position]
    shape, device = (len(indptr) - 1, width), slot.device
    if not (data.size and x.size):
        return device.zeros((shape[transposed], *x.shape[1:]), x.dtype)
    if x.dtype.kind not in "fc":  # which cuSPARSE lacks
        data, indices, indptr, x, device = *map(to_host, (data, indices, indptr, x)), HOST
    matrix = device.scipy("sparse").csr_matrix((data, indices, indptr), shape=shape)
    return slot.device.put((matrix.T if transposed else matrix) @ x)


def product(pattern: Pattern, data: Tensor, x: Tensor, transposed: bool = False) -> Tensor:
    """The matrix with these values, or its transpose, times a vector or a matrix."""
    wanted = np.result_type(data.dtype, x.dtype)
    dtype, others, mesh, fetch = accumulator(wanted), x.shape[1:], pattern.mesh, pattern.fetch
    data = frozen(cast(relayout(data, pattern.entries), dtype))
    x = frozen(cast(relayout(x, pattern.layout(not transposed, others)), dtype))
    layout, is_heavy = pattern.layout(transposed, others), data.size > 1 << 16
    call: Any = dtype, _multiply, fetch, transposed, data._data
    if transposed:
        result = fetch.scattered(
            compute(mesh, fetch.layout, *call, x._data, heavy=is_heavy), layout
        )
    else:
        result = compute(mesh, layout, *call, fetch.gathered(x._data), heavy=is_heavy)

    def of_data(grad: Tensor) -> Tensor:
        return sampled(pattern, *((conjugated(x), grad) if transposed else (grad, conjugated(x))))

    def of_x(grad: Tensor) -> Tensor:
        return product(pattern, conjugated(data), grad, not transposed)

    return cast(record(result, (data, of_data), (x, of_x)), wanted)


def sampled(pattern: Pattern, left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T` at the pattern's entries alone; for vectors, their outer product."""
    left = frozen(relayout(left, pattern.layout(0, left.shape[1:])))
    right = frozen(relayout(right, pattern.layout(1, right.shape[1:])))
    dtype, fetch = np.result_type(left.dtype, right.dtype), pattern.fetch

    def kernel(slot: Slot, rows: Array, a: Array, b: Array) -> Array:
        block, columns = slot.empty(dtype), fetch.readers[slot.position].indices
        first = pattern.spans[0].starts[slot.index]
        step = _SAMPLED // max((*a.shape[1:], 1)) + 1
        for start in range(0, len(block), step):
            part = slice(start, start + step)
            terms = a[rows[part] - first] * b[columns[part]]
            block[part] = terms if terms.ndim == 1 else terms.sum(1)
        return block

    operands = pattern.coordinates(0), left._data, fetch.gathered(right._data)
    return record(
        compute(pattern.mesh, pattern.entries, dtype, kernel, *operands),
        (left, lambda grad: product(pattern, grad, conjugated(right))),
        (right, lambda grad: product(pattern, grad, conjugated(left), True)),
    )
