"""`SplitTensor`: a batch that is a `torch.Tensor`, of which a rank holds only its own rows.

PyTorch's own kernels compute every call, so none can mean anything else than on one process. All
that is decided here is whether they get a shard or the whole.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from distkit.core.devices.foreign import imported, tracked_by_torch
from distkit.core.layout.layouts import Layout, balanced, split_layout
from distkit.core.nests import leaves, map_leaves
from distkit.engine.storage.sharded import Slot, compute
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.calls import STAND_INS, note
from distkit.torch.comparing import require_equal
from distkit.torch.compiling import never_traced
from distkit.torch.rowwise import is_rowwise, name_of
from distkit.torch.stores import Store

# These do not reach the dispatcher, or not with their checks.
_ON_THE_WHOLE = {F.one_hot} | {
    getattr(torch.Tensor, name)
    for name in (
        *("tolist", "numpy", "__array__", "__dlpack__", "__reduce_ex__"),
        *("data_ptr", "storage", "untyped_storage", "share_memory_", "apply_", "map_", "map2_"),
    )
}
_CUTS = {torch.tensor_split, torch.Tensor.tensor_split}  # these read their indices before it
_DRAWS = {"rand_like", "randn_like", "randint_like"}
_READ_NO_VALUES = {*_DRAWS, "is_pinned", "is_same_size"}
_PICKS_ROWS = {"index", "index_select", "flip", "roll", "cat", "repeat", *_DRAWS}
_LAYERS = {"convolution", "addmm", "mm", "embedding", "mkldnn_rnn_layer", "_cudnn_rnn"}
_COMPOSITE = torch.DispatchKey.CompositeImplicitAutograd
_ADVICE = "Give torch.manual_seed one seed on all ranks."


def _of_layout(name: str) -> Any:
    return property(lambda x: getattr(_copied(x), name), doc="That of distkit's split tensor.")


class SplitTensor(torch.Tensor):
    """A `torch.Tensor` in a batch of `torch.batches`, of which each rank holds its own rows."""

    _store: Store
    _form: torch.Tensor  # without data: the shape, the strides and the offset in the store

    counts, local_shards, local = map(_of_layout, ("counts", "local_shards", "local"))

    def __new__(cls, store: Store, form: torch.Tensor | None = None) -> Any:
        form = store.form if form is None else form
        x = torch.Tensor._make_wrapper_subclass(
            cls,
            form.shape,
            form.stride(),
            form.storage_offset(),
            dtype=form.dtype,
            device=store.device,
        )
        x._store, x._form = store, form
        torch._C._set_throw_on_mutable_data_ptr(x)  # else `to_dlpack` hands out a null pointer
        return x

    def __repr__(self, **_: Any) -> str:
        """It never communicates."""
        if self._store.whole is not None:
            return repr(_whole(self))
        return f"SplitTensor(shape={tuple(self.shape)}, dtype={self.dtype})"

    def __deepcopy__(self, memo: Any) -> Any:
        return copy.deepcopy(plain(self, "deepcopy"), memo)

    @classmethod
    @never_traced
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            if func == torch.Tensor.data.__set__:
                raise RuntimeError("a batch's .data cannot be assigned; use x.data.copy_(...)")
            is_cut_by_batch = func in _CUTS and SplitTensor in map(type, args[1:])
            if func not in _ON_THE_WHOLE and not is_cut_by_batch:
                return func(*args, **kwargs or {})
            given, named = _on_tensors(lambda x: plain(x, func.__name__), (args, kwargs or {}))
            result = func(*given, **named)
            return _split(result, args[0]._store) if func is F.one_hot and args else result

    @classmethod
    @never_traced
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # In inference mode, calls such as `reshape` arrive whole, though only some are views.
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE):
            return func._op_dk(_COMPOSITE, *args, **kwargs or {})
        return _Call(func, args, kwargs or {}).run()


class _Call:
    """One of PyTorch's operators, with a `SplitTensor` among its arguments."""

    def __init__(self, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self.func, self.name, self.arguments = func, name_of(func), (args, kwargs)
        known = func._schema.arguments
        self.given = {a.name: a.default_value for a in known}
        self.given |= dict(zip(self.given, args)) | kwargs
        self.written = [a for a in known if a.alias_info and a.alias_info.is_write]
        self.values = list(leaves(self.arguments, sequences=True).values())
        self.tensors = [x for x in self.values if isinstance(x, torch.Tensor)]
        self.ours = [x for x in self.tensors if type(x) is SplitTensor]
        self.partial = [x for x in self.ours if x._store.whole is None]
        self.store = (self.partial or self.ours)[0]._store

    def run(self) -> Any:
        first = self.tensors[0]
        if torch.Tag.inplace_view in self.func.tags and type(first) is SplitTensor:
            return self._reshaped(first)
        if self.func.is_view and type(first) is SplitTensor:
            return self._views(first)
        if self.written:
            return self._write()
        if self._gives_plain():
            return self._on_whole()
        is_rowwise = self._is_rowwise()
        if is_rowwise and self.partial:
            return self._in_shards()
        if is_rowwise or (self.name in _PICKS_ROWS and _has_rows_first(first)):
            return _on_tensors(lambda x: _split(x, self.store), self._on_whole())
        return self._on_whole()

    def _with(self, convert: Callable[[torch.Tensor], Any]) -> Any:
        args, kwargs = _on_tensors(convert, self.arguments)
        return self.func(*args, **kwargs)

    def _views(self, base: SplitTensor) -> Any:
        store, forms = base._store, self._with(lambda x: getattr(x, "_form", x))

        def is_split(form: torch.Tensor) -> bool:
            if form.dtype != base.dtype or form.is_conj() or form.is_neg() or not form.ndim:
                return False
            return store.axis_of(form) is not None or len(form) * form.stride(0) > store.row

        if not all(map(is_split, leaves(forms, sequences=True).values())):
            return self._on_whole()
        with torch.inference_mode(base.is_inference()):
            return _on_tensors(functools.partial(SplitTensor, store), forms)

    def _reshaped(self, x: SplitTensor) -> SplitTensor:
        if self.name.startswith(("resize", "set")):
            raise self._cannot_resize()
        x._form = form = self._with(lambda x: x._form.detach())
        with torch._C._DisableTorchDispatch():
            return x.as_strided_(form.shape, form.stride(), form.storage_offset())

    def _write(self) -> Any:
        target = self.given[self.written[0].name]
        is_own = not self.written[0].is_out and any(x is target for x in self.partial)
        if is_own and self._is_rowwise():
            return self._in_shards()
        result = self._on_whole()
        if type(target) is SplitTensor and getattr(result, "shape", target.shape) != target.shape:
            raise self._cannot_resize()
        return result

    def _cannot_resize(self) -> RuntimeError:
        return RuntimeError(f"PyTorch's {self.func} cannot resize a batch; use dk.torch.gather(x)")

    def _gives_plain(self) -> bool:
        """For a loss or a metric, whose other operand is the whole batch's outputs."""
        size, ndim = max((x.numel(), x.ndim) for x in self.ours)
        theirs = [x for x in self.tensors if type(x) is not SplitTensor and x.ndim >= ndim]
        if self.name not in _PICKS_ROWS and any(x.numel() >= size for x in theirs):
            return True
        return any(x.requires_grad for x in self.tensors)

    def _is_rowwise(self) -> bool:
        ndim, counts = max(x.ndim for x in self.tensors), self.store.counts
        return all(
            x.ndim == ndim and x._store.counts == counts and x._store.axis_of(x._form) == 0
            for x in self.partial or self.ours
        ) and is_rowwise(self.func, self.given, self.tensors, sum(counts))

    def _in_shards(self) -> Any:
        store, ndim = self.store, self.partial[0].ndim
        self._compare()

        def rows(shard: int | None, x: Any) -> torch.Tensor:
            if type(x) is SplitTensor and x._store.whole is None:
                if shard is None:
                    return torch.ones_like(x._form[:1], device=x.device)
                return x._store.part(x._form, shard)
            x = _whole(x)
            if x.ndim < ndim or len(x) != sum(store.counts):
                return x
            return x[:1] if shard is None else x.split(store.counts)[shard]

        # A made-up row tells every rank the result's form, also one that has no shard.
        blank = self._with(functools.partial(rows, None))
        own = {i: leaves(self._with(functools.partial(rows, i)), True) for i in store.shards}
        if self.written:
            return self.tensors[0]

        def joined(path: Any, like: torch.Tensor) -> SplitTensor:
            parts = {shard: results[path] for shard, results in own.items()}
            return SplitTensor(Store(store.mesh, store.rows, like).hold(parts))

        return map_leaves(joined, blank, sequences=True)

    def _compare(self) -> None:
        """Else ranks that drew different numbers would each change their rows in their own way."""
        mesh, op = self.store.mesh, f"PyTorch's {self.name}"
        numbers = [x for x in self.values if isinstance(x, int | float | complex)]
        note(mesh, op, numbers=numbers, views=[_place(x._form) for x in self.partial])
        if others := [x for x in self.tensors if not any(x is own for own in self.partial)]:
            named = {f"operand {i}": _whole(x) for i, x in enumerate(others, 1)}
            require_equal(op, mesh, named, _ADVICE)

    def _on_whole(self) -> Any:
        if self.name in _READ_NO_VALUES or self.name.startswith("new_"):
            return self._with(_unread)
        bases = (x if x._base is None else x._base for x in self.tensors)
        is_trained = any(isinstance(x, torch.nn.Parameter) for x in bases)
        if self.partial and self.name in _LAYERS and is_trained:
            raise RuntimeError(
                f"PyTorch's {self.name} got {self.partial[0]!r}, so every rank would run a layer "
                "on all rows. Pass a batch to the model that DataParallel returned. If all rows "
                "are meant, pass dk.torch.gather(x)."
            )
        return self._with(lambda x: _whole(x, self.name))


def _on_tensors(convert: Callable[[Any], Any], nest: Any) -> Any:
    return map_leaves(lambda _, x: convert(x) if isinstance(x, torch.Tensor) else x, nest, True)


def _whole(x: Any, op: str = "") -> torch.Tensor:
    return x._store.gathered(x._form, op) if type(x) is SplitTensor else x


def batch_axis_of(x: SplitTensor) -> int | None:
    """None for a view that has other rows than the batch, such as some of them."""
    return x._store.axis_of(x._form)


def _has_rows_first(x: Any) -> bool:
    return type(x) is SplitTensor and not batch_axis_of(x)


def _unread(x: Any) -> torch.Tensor:
    return torch.empty_like(x._form, device=x.device) if type(x) is SplitTensor else x


def _place(form: torch.Tensor) -> list[int]:
    return [*form.shape, *form.stride(), int(form.storage_offset())]


def _rows_like(store: Store, length: int) -> Layout:
    is_same = length == sum(store.counts)
    return store.rows if is_same else balanced((length,), 0, len(store.counts))


def _split(whole: torch.Tensor, source: Store) -> torch.Tensor:
    """A result that every rank has, as a batch, which `DataParallel.backward` cuts into shards."""
    if not whole.ndim or whole.layout != torch.strided:
        return whole
    return SplitTensor(Store(source.mesh, _rows_like(source, len(whole)), whole).hold_whole(whole))


class _Gathered(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: SplitTensor, op: str) -> torch.Tensor:
        return _whole(x, op)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
        return grad, None


def plain(x: Any, op: str) -> Any:
    """A `SplitTensor` as PyTorch's own in the same memory, with a gradient; else `x`."""
    return _Gathered.apply(x, op) if type(x) is SplitTensor else x


def as_distkit(x: SplitTensor) -> Tensor:
    """What distkit's own functions take `x` for."""
    if tracked_by_torch(x):
        raise RuntimeError(
            f"{x!r} needs a gradient, but none would reach it. Pass its detach(), or call the "
            "model as parallel(x)."
        )
    if x._store.whole is None:
        note(x._store.mesh, "a batch", view=_place(x._form))
    else:
        require_equal("a batch", x._store.mesh, {"what was made of it": _whole(x)}, _ADVICE)
    return _copied(x)


def _copied(x: SplitTensor) -> Tensor:
    """Split along the axis that has the batch's rows, or else along the first."""
    store, form = x._store, x._form
    if (axis := store.axis_of(form)) is None:
        whole = _whole(x, "view")
        store, axis = Store(store.mesh, _rows_like(store, len(x)), whole).hold_whole(whole), 0
        form = store.form
    dtype = imported(torch.empty(0, dtype=form.dtype, device="cpu")).dtype

    def kernel(slot: Slot) -> Any:
        if not store.counts[slot.index]:
            return slot.empty(dtype)
        return slot.device.clone(imported(store.part(form, slot.index, axis), slot.device))

    layout = split_layout(tuple(form.shape), axis, store.rows.spans)
    return Tensor(compute(store.mesh, layout, dtype, kernel))


def _can_become_data(target: torch.Tensor, data: torch.Tensor) -> Any:
    """PyTorch's one question to a subclass in `target.data = data`, which then takes its memory."""
    if type(data) is SplitTensor and type(target) is not SplitTensor:
        raise RuntimeError("a batch cannot become a tensor's .data; assign dk.torch.gather(x)")
    return torch.ops.aten._has_compatible_shallow_copy_type.default._op_dk(_COMPOSITE, target, data)


STAND_INS[SplitTensor] = as_distkit
_LIBRARY = torch.library.Library("aten", "IMPL")
_LIBRARY.impl("_has_compatible_shallow_copy_type", _can_become_data, "PythonTLSSnapshot")
