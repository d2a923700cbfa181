"""The user's object. Its work is done by ops: `Methods` has those that take the tensor first."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

# The one place where imports point back. The ops need this module, so they are looked up at
# each call, by when the package has imported them all.
import distkit as dk
from distkit import engine, ops
from distkit.core.devices.arrays import address, read_only
from distkit.core.mesh import Mesh
from distkit.engine import native
from distkit.engine.methods import Methods
from distkit.engine.operators import Operators, operated
from distkit.engine.storage.sharded import Sharded
from distkit.engine.tape import Node

if TYPE_CHECKING:
    import distkit.engine.toolkit.calls
    import distkit.engine.toolkit.flat
    import distkit.engine.toolkit.memory_order
    import distkit.engine.toolkit.views
    import distkit.engine.toolkit.writing
    import distkit.ops.autograd.escapes
    import distkit.ops.autograd.gradients
    import distkit.ops.autograd.leaves
    import distkit.ops.indexing.assignment
    import distkit.ops.indexing.reading
    import distkit.ops.interop.drawing
    import distkit.ops.interop.export
    import distkit.ops.interop.inspection
    import distkit.ops.interop.memory
    import distkit.ops.interop.protocols
    import distkit.ops.shape.reshaping


class Tensor(Operators, Methods):
    """One logical array, replicated on every rank or split into shards along one axis.

    Slices, transposes and reshapes are views wherever NumPy's are. Make tensors with `tensor`,
    `split_data`, `from_shards`, `load` or a creation function.

    `x.mesh` is its mesh, and so is `x.device`. Python's operators work, in place too. Reading the
    shape, the layout or this rank's shards never communicates, and nor does `repr`.
    `np.asarray(x)`, `array += x` and DLPack refuse a split tensor, and take a host copy of a
    replicated one. Tensors cannot be pickled.

    Views follow these rules:

    - `copy`, `flatten`, `split_data` and `gather` give tensors of their own. Your NumPy arrays are
      never written.
    - `detach` shares its values, as in PyTorch.
    - Windows, broadcasts and diagonals follow their base, and refuse writes.
    - Where NumPy gives a scalar, as for `x.sum()` or `x[0, 0]`, the tensor cannot change: `t += 1`
      makes a new one, and it hashes by its value. `dk.array(t)` gives a 0-d tensor that can be
      written to.
    - `row = x[7]` sends that row to every rank. After a write to `x`, the next use of `row` fetches
      it again, so every rank must make that use. So must they for a view that reverses or reshapes
      the split axis. One rank alone gets an error. Keep `x[7].copy()` if you want the old values.

    An operand that NumPy can read, such as a list, a pandas Series or a netCDF variable, counts as
    a replicated array, and the result is a tensor. Labels and units are not kept. With an
    `np.matrix`, `*` is the matrix product. If NumPy cannot read the operand, distkit leaves the
    call to that operand's own operators, `__array_ufunc__` or `__array_function__`.

    Tensors have no masks. A masked array raises TypeError, and so does a masked element in a list,
    a netCDF variable, an index or a result of `map_shards`. Pass `array.filled(np.nan)` instead.

    `x += y`, `out=`, assignment and `normal_` change all of a rank's shards or none. Once writing
    has begun, Python's handlers for Ctrl-C, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2 and SIGALRM wait
    until it ends. So does a floating-point error, as in NumPy. Ranks do not agree on this with each
    other: a signal can reach one rank before a write and another after it. To save on a signal, use
    `should_stop`.

    bfloat16 is the dtype of ml_dtypes. Sums, also across ranks, are taken in float32 and rounded
    once. Checkpoints and `.npy` files hold bfloat16; HDF5 files do not. For random numbers, draw
    float32 and convert.
    """

    __slots__ = ("__weakref__", "_grad", "_last_data", "_last_node", "_view")

    # `Tensor(data, node=None)`. A write takes these two from the views of what it changes, and
    # reading either then has the view fetch them again.
    _data: Sharded
    _node: Node | None
    _grad: Tensor | None
    _view: Any  # None unless it shares its values: see toolkit/views.py

    def __hash__(self) -> int:
        """A scalar's is that of its number, so that it finds that number in a dict."""
        if engine.toolkit.views.is_scalar(self) and (number := self.item()) == number:
            return hash(number)
        return object.__hash__(self)

    # What every rank knows. None of this communicates.

    @property
    def shape(self) -> tuple[int, ...]:
        return (self._view or self._data).layout.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        ops.shape.reshaping.check_in_place(self, shape)
        # A tensor that has no views need not become one.
        result = dk.reshape(self, shape, copy=self._view is None and bool(self.ndim))
        engine.toolkit.writing.replace("shape", self, result)

    @property
    def ndim(self) -> int:
        return (self._view or self._data).layout.ndim

    @property
    def size(self) -> int:
        return (self._view or self._data).layout.size

    @property
    def dtype(self) -> np.dtype:
        return (self._view or self._data).dtype

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """Of the whole array, over all ranks."""
        return self.size * self.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        """Those that NumPy would have given it. They say nothing of how shards are stored."""
        steps = engine.toolkit.memory_order.strides_of(self)
        return tuple(step * self.itemsize for step in steps)

    @property
    def flags(self) -> ops.interop.memory.Flags:
        return ops.interop.memory.Flags(self)

    @property
    def base(self) -> Tensor | None:
        """The tensor that this one is a view of; None if it is none."""
        return ops.interop.memory.base_of(self)

    @property
    def flat(self) -> Any:
        return engine.toolkit.flat.Flat(self)

    @flat.setter
    def flat(self, values: Any) -> None:
        self.flat[...] = values

    @property
    def mesh(self) -> Mesh:
        return (self._view or self._data).mesh

    device = mesh  # the Array API's name for it

    @property
    def split(self) -> int | None:
        """The split axis; None if replicated."""
        return (self._view or self._data).layout.split

    @property
    def counts(self) -> tuple[int, ...] | None:
        """Every shard's length along the split axis; None if replicated."""
        return None if self.split is None else (self._view or self._data).layout.spans.counts

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of a 0-d tensor")
        return self.shape[0]

    def __repr__(self) -> str:
        return ops.interop.export.show(self)

    def __str__(self) -> str:
        return ops.interop.export.as_numpy_text(self) if self.mesh.auto_shards else repr(self)

    def _repr_html_(self) -> str:
        return ops.interop.drawing.as_html(self)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec and not self.ndim else format(str(self), spec)

    # This rank's part.

    @property
    def local_shards(self) -> list[Any]:
        """This rank's shards, for reading. A replicated tensor has one."""
        return [read_only(block) for block in self._data.blocks]

    @property
    def shard_indices(self) -> list[int]:
        """The numbers of this rank's shards."""
        return list(self.mesh.placement.local_blocks(self._data.layout))

    @property
    def shard_slices(self) -> list[tuple[slice, ...]]:
        """For each of `local_shards`, the index that picks it out of the whole array."""
        return ops.interop.export.shard_slices(self)

    @property
    def local_slice(self) -> tuple[slice, ...]:
        """The index that picks `local()` out of the whole array."""
        return ops.interop.export.local_slice(self)

    def local(self) -> Any:
        """This rank's rows as one array, perhaps empty; for reading."""
        return ops.interop.export.local(self)

    def data_ptr(self) -> int:
        """The address of the first local shard; 0 if there is none."""
        return address(self._data.blocks[0]) if self._data.blocks else 0

    # The whole value, outside distkit.

    def numpy(self, root: int | None = None) -> Any:
        """An independent copy on the host of every rank, or of `root` alone (None elsewhere)."""
        return ops.interop.export.numpy(self, root)

    def item(self, *index: Any) -> Any:
        """The only element, or that at a flat or a full `index`, as a Python number."""
        if index:
            place = _unpacked(index)
            return (self[place] if type(place) is tuple else self.flat[place]).item()
        return ops.interop.export.item(self)

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def tobytes(self, order: str = "C") -> bytes:
        return self.flatten(order).numpy().tobytes()

    def __bool__(self) -> bool:
        return ops.interop.export.truth(self)

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(ops.interop.export.as_number(self))

    def __complex__(self) -> complex:
        return complex(ops.interop.export.as_number(self))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __index__(self) -> int:
        return ops.interop.export.as_index(self)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return ops.interop.export.as_array(self, dtype, copy)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: Any = None,
    ) -> Any:
        options = {"stream": stream, "max_version": max_version, "dl_device": dl_device}
        return ops.interop.export.as_capsule(self, copy, options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def __reduce__(self) -> Any:
        raise TypeError("a Tensor cannot be pickled; use x.numpy(), save or save_checkpoint")

    def __copy__(self) -> Tensor:
        return ops.autograd.leaves.duplicate(self)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return ops.autograd.leaves.duplicate(self)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        ops.interop.inspection.check_version(api_version)
        return dk

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return ops.interop.protocols.call_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return ops.interop.protocols.call_function(func, types, args, kwargs)

    # Gradients.

    @property
    def requires_grad(self) -> bool:
        return (self._node if self._view is None else self._view.history.node) is not None

    @requires_grad.setter
    def requires_grad(self, flag: bool) -> None:
        self.requires_grad_(flag)

    def requires_grad_(self, flag: bool = True) -> Tensor:
        """Make this tensor a leaf that collects a gradient, or stop that. Returns it."""
        return ops.autograd.leaves.set_requires_grad(self, flag)

    @property
    def grad(self) -> Any:
        """A leaf's accumulated gradient, in its layout, or None. Assign None to clear it."""
        node = self._node if self._view is None else self._view.history.node
        if self._grad is None and node is not None and node.leaf and node.leaf() is self:
            ops.autograd.escapes.refuse_missing_gradient(node)
        return self._grad

    @grad.setter
    def grad(self, value: Any) -> None:
        ops.autograd.leaves.set_grad(self, value)

    def backward(
        self, grad: Any = None, retain_graph: bool | None = None, create_graph: bool = False
    ) -> None:
        """Add this tensor's gradient to the `grad` of every leaf that it came from.

        With `create_graph` the pass is recorded, so that those gradients have gradients. It frees
        the tape unless `retain_graph`, which follows `create_graph` if it is not given.
        """
        ops.autograd.gradients.backward(self, grad, retain_graph, create_graph)

    def detach(self) -> Tensor:
        """A view with no history: as in PyTorch, a write to either tensor shows in the other."""
        return engine.toolkit.views.detached(self)

    # Indexing and shapes.

    def __getitem__(self, index: Any) -> Tensor:
        is_whole = self._data.layout.split is None
        if is_whole and (part := ops.indexing.reading.read_plain(self, index)) is not None:
            return part
        return native.call(operated["getitem"], (self, index))

    __getitem__ = native.Operator(__getitem__, "getitem", False)

    def __setitem__(self, index: Any, value: Any) -> None:
        # Python ends `x[i] += 1` by assigning the view `x[i]`, which has done the write, to itself.
        if type(value) is Tensor and value._view is not None and value._view.is_of(self, index):
            return
        is_split = (self._view or self._data).layout.split is not None
        if is_split or not ops.indexing.assignment.write_replicated(self, index, value):
            native.call(operated["setitem"], (self, index, value))

    def __contains__(self, value: Any) -> bool:
        return bool(dk.any(self == value))

    # `hasattr` and debuggers read properties, on any one rank, so the check must not see these.

    @property
    def T(self) -> Tensor:
        return engine.toolkit.calls.unnoted(dk.transpose, self)

    @property
    def mT(self) -> Tensor:
        if self.ndim < 2:
            raise ValueError(f"mT: needs at least 2 axes, not shape {self.shape}")
        return engine.toolkit.calls.unnoted(lambda x: dk.swapaxes(x, -1, -2), self)

    @property
    def real(self) -> Tensor:
        return engine.toolkit.calls.unnoted(dk.real, self)

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Tensor:
        return engine.toolkit.calls.unnoted(dk.imag, self)

    @imag.setter
    def imag(self, value: Any) -> None:
        self.imag[...] = value

    def transpose(self, *axes: Any) -> Tensor:
        return dk.transpose(self, _unpacked(axes) if axes else None)

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Tensor:
        return dk.reshape(self, _unpacked(shape), order, copy=copy)

    def copy(self, order: str = "C") -> Tensor:
        """A copy, through which gradients flow."""
        if order != "C" and self.ndim:
            return dk.copy(self, order)  # type: ignore[call-arg]
        values = dk.astype(Tensor(self._data, self._node), self.dtype)
        return values if self._view is None else engine.toolkit.views.as_array(values)

    def flatten(self, order: str = "C") -> Tensor:
        """`ravel`, but never a view."""
        return ops.shape.reshaping.flattened(self, order)

    def conj(self, *out: Any, **options: Any) -> Tensor:
        """`distkit.conjugate`; but as in NumPy, a tensor that is not complex is its own."""
        is_own = self.dtype.kind != "c" and not (out or options)
        return self if is_own else dk.conjugate(self, *out, **options)

    def conjugate(self, *out: Any, **options: Any) -> Tensor:
        """`conj`."""
        return self.conj(*out, **options)

    def compress(self, condition: Any, axis: int | None = None, out: Any = None) -> Tensor:
        return dk.compress(condition, self, axis, out)  # type: ignore[call-arg]

    def view(self, *shape: Any) -> Tensor:
        """`reshape`. With no argument, or its own dtype, a view of all of the tensor."""
        if not shape or (isinstance(shape[0], str | type | np.dtype) and shape[0] == self.dtype):
            return self[...]
        return dk.reshape(self, _unpacked(shape))

    def view_(self, *shape: Any) -> Tensor:
        """Rebind this tensor to its `view`, and return it."""
        return engine.toolkit.writing.replace("view_", self, dk.reshape(self, _unpacked(shape)))

    def unfold_(self, axis: int, size: int, step: int = 1) -> Tensor:
        """Rebind this tensor to the value of its `unfold`, and return it."""
        windows = dk.unfold(Tensor(self._data, self._node), axis, size, step)
        return engine.toolkit.writing.replace("unfold_", self, Tensor(windows._data, windows._node))

    def sort(self, axis: int = -1, kind: Any = None, *, stable: bool | None = None) -> None:
        """Sort in place, as NumPy's method does."""
        self[...] = dk.sort(self, operator.index(axis), kind, stable=stable)

    def partition(self, kth: Any, axis: int = -1, kind: Any = "introselect") -> None:
        """Partition in place, as NumPy's method does."""
        self[...] = dk.partition(self, kth, operator.index(axis), kind)

    def normal_(self, mean: Any = 0.0, std: Any = 1.0, *, generator: Any = None) -> Tensor:
        """Fill this tensor with normal draws, and return it."""
        return dk.normal(mean, std, out=self, generator=generator)

    def equal(self, other: Any) -> bool:
        """`array_equal`: one Python bool. `distkit.equal` and `==` are elementwise."""
        return dk.array_equal(self, other)


native.know(Tensor=Tensor)


def _unpacked(arguments: tuple[Any, ...]) -> Any:
    """`f(2, 3)` and `f((2, 3))` mean the same."""
    return arguments[0] if len(arguments) == 1 else arguments
