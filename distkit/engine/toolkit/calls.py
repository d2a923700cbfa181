"""Enters public calls in the journal that ranks compare before they communicate."""

import functools
import inspect
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType
from typing import Any, TypeVar

from distkit.core.frames import user_frame
from distkit.core.mesh import Mesh, get_mesh
from distkit.core.profiling.recorder import next_recorder, recorders
from distkit.core.transports.agreement.journal import Signature
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.describing import call_encoder, describe, encode_call
from distkit.engine.toolkit.memory_maps import PLAIN_ARRAYS, sparing_maps

F = TypeVar("F", bound=Callable[..., Any])

inside_shard: ContextVar[bool] = ContextVar("distkit_inside_shard", default=False)
# While `recompute` runs a function: its `Trace`, from ops/autograd/fingerprints.py.
trace: ContextVar[Any] = ContextVar("distkit_trace", default=None)


def refuse_inside_shard(op: str) -> None:
    if inside_shard.get():
        raise RuntimeError(
            f"{op}: a function that runs per shard, as in map_shards, cannot call distkit, since "
            "ranks hold different numbers of shards; use NumPy or CuPy on the arrays that it gets"
        )


def collective(fn: F) -> F:
    """Mark a public op. A call with a split tensor, or with `split=`, is noted for the check.

    Arguments are put in the signature's order and completed with the defaults, so that it does
    not matter how a rank spells the call.
    """
    signature = _signature(fn)
    encoded = call_encoder(signature)
    bare, option, place = getattr(fn, "bare", (None, "", 0))  # see results.py

    def traced(*args: Any, **kwargs: Any) -> Any:
        return trace.get().traced_call(fn, encoded, args, kwargs)

    @functools.wraps(fn)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if recorders and (recorder := next_recorder(sys._getframe(1))):
            return recorder.checked(checked, args, kwargs)
        if inside_shard.get():
            refuse_inside_shard(fn.__name__)
        run = fn if trace.get() is None else traced
        if bare and run is fn and 0 < len(args) <= place and option not in kwargs:
            run = bare if type(args[0]) is not Tensor or args[0]._view is None else fn
        # Most calls have the split tensor first, which saves the search.
        if args and type(args[0]) is Tensor and args[0]._data.layout.split is not None:
            mesh: Any = args[0]._data.mesh
        else:
            mesh = _split_mesh(args) or (kwargs and _keyword_mesh(kwargs))
        journal = mesh and mesh.transport.journal
        if not journal or journal.busy:
            return run(*args, **kwargs)
        whole = mesh.check == "values"
        if whole and (kwargs or not PLAIN_ARRAYS.isdisjoint(map(type, args))):
            data = encoded(*sparing_maps(mesh, args, kwargs), True)
        else:
            data = encoded(args, kwargs, whole)
        journal.note(data, signature, user_frame(sys._getframe(1)))
        journal.busy = True
        try:
            return run(*args, **kwargs)
        finally:
            journal.busy = False

    checked.entry = signature, encoded  # type: ignore[attr-defined]
    return checked  # type: ignore[return-value]


class Entry:
    """What the check notes of a call, for an op that keeps it with the plan of a repeated call.

    That op may skip `collective` if it `is_unwatched`, makes no other public call, and calls
    `note` in its place. Only split tensors, numbers and basic indices may be among `args`.
    """

    __slots__ = ("journal", "signature", "text")

    def __init__(self, checked: Any, *args: Any) -> None:
        mesh = _split_mesh(args)
        self.journal: Any = mesh and mesh.transport.journal
        self.signature, encoded = checked.entry
        self.text = encoded(args, {}, True) if self.journal else b""

    def note(self, frame: FrameType) -> None:
        if self.journal and not self.journal.busy:
            self.journal.note(self.text, self.signature, frame)


def is_unwatched() -> bool:
    """Whether a call without gradients concerns nothing but the check."""
    return not (recorders or inside_shard.get())


def unnoted(op: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`op(x)`, which must not communicate, hidden from the check so that one rank may call it."""
    journal = x.mesh.transport.journal
    if not journal or journal.busy:
        return op(x)
    journal.busy = True
    try:
        return op(x)
    finally:
        journal.busy = False


def note(mesh: Mesh, op: str, /, **arguments: Any) -> None:
    """Note a call by hand: for ops whose arguments rightly differ between ranks, and for state."""
    refuse_inside_shard(op)
    if journal := mesh.transport.journal:
        signature = op, tuple(arguments), 0, (None,) * len(arguments)
        if mesh.check == "values":
            _, arguments = sparing_maps(mesh, (), arguments)
        data = encode_call(signature, (), arguments, mesh.check == "values")
        journal.note(data, signature, user_frame(sys._getframe(1)))


def _signature(fn: Callable[..., Any]) -> Signature:
    """Ops take no `**kwargs`, which the check would not see."""
    found = [p for p in inspect.signature(fn).parameters.values() if p.kind != p.VAR_POSITIONAL]
    leading = sum(p.kind != p.KEYWORD_ONLY for p in found)
    defaults = tuple(None if p.default is p.empty else describe(p.default, False) for p in found)
    return fn.__name__, tuple(p.name for p in found), leading, defaults


def _split_mesh(values: Any) -> Any:
    """The mesh of the first split tensor among `values`, or in a list among them."""
    for value in values:
        kind = type(value)
        if kind is Tensor:
            if value._data.layout.split is not None:
                return value._data.mesh
        elif (kind is list or kind is tuple) and (mesh := _list_mesh(value)):
            return mesh
    return None


def _list_mesh(values: Any) -> Any:
    """A list of numbers, which may be long, is passed over without a Python loop."""
    return Tensor in map(type, values) and _split_mesh(values)


def _keyword_mesh(kwargs: dict[str, Any]) -> Any:
    return _split_mesh(kwargs.values()) or (kwargs.get("split") is not None and get_mesh())
