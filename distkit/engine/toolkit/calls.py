"""Enters public calls in the journal that ranks compare before they communicate."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from distkit.core.frames import is_own
from distkit.core.mesh import Mesh, get_mesh
from distkit.core.profiling.recorder import next_recorder, recorders
from distkit.core.transports.agreement.journal import KEPT, Journal, Signature
from distkit.engine import native
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.describing import describe, encode_call
from distkit.engine.toolkit.memory_maps import PLAIN_ARRAYS, sparing_maps
from distkit.engine.toolkit.repeats import Calls, Planner, Repeat

F = TypeVar("F", bound=Callable[..., Any])

inside_shard: ContextVar[bool] = ContextVar("distkit_inside_shard", default=False)
# While `recompute` runs a function: its `Trace`, from ops/autograd/fingerprints.py.
trace: ContextVar[Any] = ContextVar("distkit_trace", default=None)
# Types that ops take for a tensor, such as dk.torch's batches, and how each becomes one.
STAND_INS: dict[type, Callable[[Any], Tensor]] = {}
native.know(is_own=is_own, recorders=recorders, is_in_shard=inside_shard.get, get_trace=trace.get)
native.know(Journal=Journal, calls_kept=KEPT)


def refuse_inside_shard(op: str) -> None:
    if inside_shard.get():
        raise RuntimeError(
            f"{op}: a function that runs per shard, as in map_shards, cannot call distkit, since "
            "ranks hold different numbers of shards; use NumPy or CuPy on the arrays that it gets"
        )


def stood_for(value: Any) -> Any:
    """`value`, or the tensor that it stands in for."""
    return STAND_INS[type(value)](value) if type(value) in STAND_INS else value


def _has_stand_in(value: Any) -> bool:
    items = value if type(value) in (list, tuple) else (value,)
    return not STAND_INS.keys().isdisjoint(map(type, items))


def _with_tensors(op: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call `op` with tensors for the stand-ins. Those are copies, so a write would be lost."""
    copies: list[tuple[Tensor, Any]] = []

    def converted(value: Any) -> Any:
        if type(value) in STAND_INS:
            x = stood_for(value)
            copies.append((x, x._data))  # while that is held, a write gives `x` other data
            return x
        return type(value)(map(converted, value)) if _has_stand_in(value) else value

    result = op(*map(converted, args), **{name: converted(x) for name, x in kwargs.items()})
    if any(x._data is not before for x, before in copies):
        raise TypeError(
            f"{op.__name__} cannot write to a batch of PyTorch's. Use PyTorch's own calls, or "
            "write x = dk.split_data(x) first."
        )
    return result


def collective(fn: F, planner: Planner | None = None) -> F:
    """Mark a public op. A call with a split tensor, or with `split=`, is noted for the check.

    Arguments are put in the signature's order and completed with the defaults, so that it does
    not matter how a rank spells the call. For `planner`, see repeats.py.
    """
    signature = _signature(fn)
    encoded = functools.partial(encode_call, signature)
    bare, option, place = getattr(fn, "bare", (None, "", 0))  # see results.py

    def traced(*args: Any, **kwargs: Any) -> Any:
        return trace.get().traced_call(fn, encoded, args, kwargs)

    def least(args: Any, kwargs: Any) -> Any:
        if bare and 0 < len(args) <= place and option not in kwargs:
            view = args[0]._view if type(args[0]) is Tensor else None
            return fn if view and view.is_turned else bare
        return fn

    def unrepeated(*args: Any, **kwargs: Any) -> Any:
        if STAND_INS and any(map(_has_stand_in, (*args, *kwargs.values()))):
            return _with_tensors(checked, args, kwargs)
        if recorders and (recorder := next_recorder(sys._getframe(1))):
            return recorder.checked(checked, args, kwargs)
        refuse_inside_shard(fn.__name__)
        run = least(args, kwargs) if trace.get() is None else traced
        mesh: Any = _split_mesh(args) or (kwargs and _keyword_mesh(kwargs))
        journal = mesh and mesh.transport.journal
        if not journal or journal.busy:
            return run(*args, **kwargs)
        whole = mesh.check == "values"
        if whole and (kwargs or not PLAIN_ARRAYS.isdisjoint(map(type, args))):
            data = encoded(*sparing_maps(mesh, args, kwargs), True)
        else:
            data = encoded(args, kwargs, whole)
        native.note(journal, data, signature)
        journal.busy = True
        try:
            return run(*args, **kwargs)
        finally:
            journal.busy = False

    def repeat(args: Any, kwargs: Any) -> Repeat | None:
        if kwargs.get("split") is not None:
            return None  # its mesh may be the default one, which the key lacks
        run = None
        # The op itself raises an error, once the check has seen the call.
        with contextlib.suppress(Exception):
            run = planner(*args, **kwargs) if planner else None
        return Repeat(least(args, kwargs), run, *_entry(signature, args, kwargs))

    calls = Calls(signature, unrepeated, repeat)

    @functools.wraps(fn)
    def checked(*args: Any, **kwargs: Any) -> Any:
        return native.call(calls, args, kwargs)

    checked.calls = calls  # type: ignore[attr-defined]
    return checked  # type: ignore[return-value]


def _entry(signature: Signature, args: Any, kwargs: Any) -> tuple[Journal | None, Any]:
    """Where a repeated call is noted, and its text. That of a replicated tensor has its values."""
    mesh = _split_mesh(args) or _split_mesh(kwargs.values())
    if not (mesh and mesh.transport.journal):
        return None, b""
    whole = mesh.check == "values"

    def text(args: Any, kwargs: Any) -> bytes:
        return encode_call(signature, args, kwargs or {}, whole)

    is_fixed = not _has_replicated([args, *kwargs.values()])
    return mesh.transport.journal, text(args, kwargs) if is_fixed else text


def _has_replicated(value: Any) -> bool:
    if type(value) is slice:
        value = value.start, value.stop, value.step
    if type(value) in (list, tuple):
        return any(map(_has_replicated, value))
    return type(value) is Tensor and value.split is None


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
        native.note(journal, data, signature)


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
