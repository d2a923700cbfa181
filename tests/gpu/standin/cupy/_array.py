"""The array. As in CuPy it holds a pointer, `data`, which holds the allocation, `mem`."""

import math
import os
import sys
import weakref
from types import SimpleNamespace

import numpy as np

from cupy import _machine, _numbers, cuda
from cupy._machine import Violation
from cupy.cuda.memory import MemoryPointer, PooledMemory


def _operand(value, reads):
    if isinstance(value, ndarray):
        reads.append(value.data.mem)
        return value._a
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    if isinstance(value, tuple):
        return tuple(_operand(item, reads) for item in value)
    return value


def launch(fn, *args, into=None, **options):
    """Run NumPy's `fn` as a kernel. Its results are new C-ordered arrays, unless it has `into`."""
    reads = []
    args = _operand(args, reads)
    options = {name: _operand(value, reads) for name, value in options.items()}
    _machine.queue(reads, [] if into is None else [into.data.mem])
    # A GPU raises no floating-point flags.
    with np.errstate(all="ignore"):
        result = fn(*args, **options)
    if into is not None:
        return into
    return tuple(map(adopt, result)) if isinstance(result, tuple) else adopt(result)


def adopt(values):
    values = np.asarray(values)
    array = ndarray(values.shape, values.dtype)
    _machine.queue(writes=[array.data.mem])
    array._a[...] = values
    return array


def require_array(*values):
    for value in values:
        if not isinstance(value, ndarray):
            raise TypeError(f"expected a cupy.ndarray, got {type(value)}")


def wait():
    """For calls whose result's shape, or an error, depends on values."""
    cuda.get_current_stream().synchronize()


def _module():
    return sys.modules["cupy"]


class ndarray:
    __slots__ = ("__weakref__", "_a", "base", "data")
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        shape, dtype = tuple(shape) if np.iterable(shape) else (shape,), np.dtype(dtype)
        if dtype.char not in "?bBhHiIlLqQeEfdFD" or not dtype.isnative:
            raise ValueError(f"Unsupported dtype {dtype}")
        size = math.prod(shape)
        self.data = memptr or MemoryPointer(PooledMemory(size * dtype.itemsize), 0)
        self.base, memory = None, self.data.mem
        # NumPy refuses strides that lead outside the buffer.
        buffer, offset = memory.bytes[: memory.size], (self.data.ptr - memory.ptr) * bool(size)
        self._a = np.ndarray(shape, dtype, buffer, offset, strides if size else None)

    def _view(self, values):
        view, memory = object.__new__(ndarray), self.data.mem
        offset = values.ctypes.data - memory.ptr
        view._a, view.base = values, self if self.base is None else self.base
        same = offset == self.data.ptr - memory.ptr or not values.size
        view.data = self.data if same else MemoryPointer(memory, offset)
        return view

    shape = property(lambda self: self._a.shape)
    strides = property(lambda self: self._a.strides)
    dtype = property(lambda self: self._a.dtype)
    ndim = property(lambda self: self._a.ndim)
    size = property(lambda self: self._a.size)
    itemsize = property(lambda self: self._a.itemsize)
    nbytes = property(lambda self: self._a.nbytes)
    device = property(lambda self: cuda.Device(self.data.device_id))
    T = property(lambda self: self.transpose())
    real = property(lambda self: self._view(self._a.real) if self.dtype.kind == "c" else self)

    @property
    def imag(self):
        return self._view(self._a.imag) if self.dtype.kind == "c" else adopt(self._a.imag)

    @property
    def flags(self):
        own = self._a.flags
        return SimpleNamespace(
            c_contiguous=own.c_contiguous, f_contiguous=own.f_contiguous, owndata=self.base is None
        )

    def __len__(self):
        return len(self._a)

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    def __repr__(self):
        return f"<stand-in array {self.shape} {self.dtype} on GPU {self.data.device_id}>"

    def view(self, dtype=None):
        return self._view(self._a.view(self.dtype if dtype is None else dtype))

    def transpose(self, *axes):
        return self._view(self._a.transpose(*axes))

    def swapaxes(self, axis1, axis2):
        return self._view(self._a.swapaxes(axis1, axis2))

    def squeeze(self, axis=None):
        return self._view(self._a.squeeze(axis))

    def reshape(self, *shape):
        values = self._a.reshape(*shape)
        if not self.size or np.may_share_memory(values, self._a):
            return self._view(values)
        return launch(np.reshape, self, values.shape)

    def ravel(self):
        return (self if self.flags.c_contiguous else self.copy()).reshape(-1)

    def __getitem__(self, index):
        index, picks = _parsed(self, index)
        if picks:
            return launch(lambda a, i: a[_wrapped(a, i)], self, index)
        return self._view(self._a[index if any(i is ... for i in index) else (*index, ...)])

    def __setitem__(self, index, value):
        index, picks = _parsed(self, index)
        if isinstance(value, np.ndarray) and not value.ndim:
            value = value[()]
        if isinstance(value, ndarray) and value.dtype.kind == "f" and self.dtype.kind in "iu":
            value = value.astype(self.dtype)
        if picks:
            launch(_scatter, self, index, value, into=self)
        else:
            launch(np.ndarray.__setitem__, self, index, value, into=self)

    def fill(self, value):
        self[...] = value

    def astype(self, dtype, order="K", casting=None, subok=None, copy=True):
        if casting is not None or subok is not None:
            raise TypeError("casting and subok are not supported yet")
        if not copy and dtype == self.dtype and (order == "K" or self.flags.c_contiguous):
            return self
        if order == "C" or self.flags.c_contiguous:
            return launch(_numbers.cast, self, dtype)
        axes = sorted(range(self.ndim), key=lambda axis: -abs(self.strides[axis]))
        return self.transpose(axes).astype(dtype, "C").transpose(np.argsort(axes))

    def copy(self, order="C"):
        return self.astype(self.dtype, order)

    def sort(self, axis=-1):
        launch(_numbers.sort, self, axis, into=self)

    def conj(self):
        return launch(np.conj, self) if self.dtype.kind == "c" else self

    def sum(self, axis=None, dtype=None, *, keepdims=False):
        return launch(_numbers.total, self, axis, dtype, keepdims)

    def argmin(self, axis=None):
        return launch(_numbers.position, "argmin", self, axis)

    def argmax(self, axis=None):
        return launch(_numbers.position, "argmax", self, axis)

    def get(self, stream=None, order="C", out=None, blocking=True):
        stream = stream or cuda.get_current_stream()
        if out is None:
            out = np.empty(self.shape, self.dtype, order)
        elif (out.shape, out.dtype) != (self.shape, self.dtype) or not out.flags.forc:
            raise ValueError("`out` must be contiguous, with the same shape and dtype")
        with self.device:
            packed = self if self.flags.c_contiguous else self.copy()
            _machine.queue([packed.data.mem], lane=stream._lane())
            stream.synchronize()
        _machine.counts["downloads"] += 1
        out[...] = self._a
        return out

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or (arr.shape, arr.dtype) != (self.shape, self.dtype):
            raise TypeError("only a NumPy array of the same shape and dtype can be set")
        if not self._a.flags.forc:
            raise RuntimeError("Cannot set to non-contiguous array")
        stream = stream or cuda.get_current_stream()
        with self.device:
            lane = _machine.queue(writes=[self.data.mem], lane=stream._lane())
        if (owner := _machine.pinned_owner(arr)) is not None:
            _machine.in_flight.append((lane.now(), weakref.ref(owner), owner.tobytes()))
        _machine.counts["uploads"] += 1
        self._a[...] = arr

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def tobytes(self, order="C"):
        return self.get().tobytes(order)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        own = getattr(_module(), ufunc.__name__, None)
        if own is None or not all(isinstance(x, _OPERANDS) for x in inputs):
            return NotImplemented
        if "out" in kwargs:
            (kwargs["out"],) = kwargs["out"]
        if ufunc.__name__.startswith(("greater", "less", "equal", "not_equal")):
            inputs = [x.item() if isinstance(x, np.ndarray) and not x.ndim else x for x in inputs]
        return (own if method == "__call__" else getattr(own, method))(*inputs, **kwargs)

    def __array_function__(self, func, types, args, kwargs):
        own = getattr(_module(), func.__name__, None)
        return NotImplemented if own is None else own(*args, **kwargs)

    def __dlpack_device__(self):
        return 2, self.data.device_id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """mpi4py asks with stream -1. STANDIN_CUDA_AWARE says that MPI can take the pointer."""
        memory = self.data.mem
        if stream != -1:
            return self._view(self._a)
        if not os.environ.get("STANDIN_CUDA_AWARE"):
            raise Violation("a device pointer reached an MPI that cannot take it")
        if not all(_machine.covers(_machine.host, use) for use in (memory.read, memory.written)):
            raise Violation("a buffer reached MPI before its stream was synchronised")
        _machine.counts["given to MPI"] += 1
        return self._a.__dlpack__(max_version=max_version)


_OPERANDS = (ndarray, np.ndarray, np.generic, bool, int, float, complex)


def _parsed(array, index):
    """`index` as a tuple, and whether it has arrays."""
    entries = []
    for entry in index if isinstance(index, tuple) else (index,):
        entry = adopt(entry) if isinstance(entry, list | np.ndarray) else entry
        if isinstance(entry, ndarray) and entry.dtype == bool:
            wait()
        entries.append(entry)
    return tuple(entries), any(isinstance(entry, ndarray) for entry in entries)


def _wrapped(a, index):
    """Integer arrays on the leading axes wrap round, where NumPy would refuse."""
    index = list(index)
    for axis, entry in enumerate(index):
        if not isinstance(entry, np.ndarray) or entry.dtype == bool:
            break
        index[axis] = entry.astype(np.int64) % max(a.shape[axis], 1)
    return tuple(index)


def _scatter(a, index, value):
    """Of several values for one place, threads may leave any. Here it is not NumPy's, the last."""
    places = np.arange(a.size).reshape(a.shape)[_wrapped(a, index)]
    values = np.empty(np.shape(places), a.dtype)
    values[...] = value
    a.flat[np.ravel(places)[::-1]] = values.ravel()[::-1]


def _reduction(name):
    def method(self, axis=None, *, keepdims=False):
        return launch(getattr(np, name), self, axis=axis, keepdims=keepdims)

    return method


def _operator(name, reflected=False, in_place=False):
    def method(self, *others):
        if not all(isinstance(other, _OPERANDS) for other in others):
            return NotImplemented
        operands = (*others, self) if reflected else (self, *others)
        return getattr(_module(), name)(*operands, out=self if in_place else None)

    return method


for _name in ("min", "max", "any", "all"):
    setattr(ndarray, _name, _reduction(_name))
for _kind in (bool, int, float, complex):
    setattr(ndarray, f"__{_kind.__name__}__", lambda self, kind=_kind: kind(self.get()))
_ARITHMETIC = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power",
    "floordiv": "floor_divide", "mod": "remainder", "matmul": "matmul", "lshift": "left_shift",
    "rshift": "right_shift", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor",
}  # fmt: skip
_OTHERS = {
    "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal",
    "ne": "not_equal", "neg": "negative", "abs": "absolute", "invert": "invert",
}  # fmt: skip
for _short, _name in (_ARITHMETIC | _OTHERS).items():
    setattr(ndarray, f"__{_short}__", _operator(_name))
for _short, _name in _ARITHMETIC.items():
    setattr(ndarray, f"__r{_short}__", _operator(_name, reflected=True))
    setattr(ndarray, f"__i{_short}__", _operator(_name, in_place=True))
