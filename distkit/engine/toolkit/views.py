"""Views: tensors that show parts of one shared value, and follow every write to it.

The arrays of the engine never change, so sharing is kept here, above them. A `Cell` holds the
present value. A view is a cell and a path of stages. It keeps what it last read in its own `_data`
and `_node`, like any tensor. A write takes those away from all who read the cell, and the next
use reads them again. That follows from the calls alone, so it may involve a message.

Only the user's calls make views. distkit's own code always works on values.
"""

import collections
import functools
import itertools
import sys
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import FrameType
from typing import Any, TypeVar

import numpy as np

from distkit.core.errors import OWN_PREFIX
from distkit.core.layout.layouts import Layout, Shape
from distkit.core.mesh import Mesh
from distkit.engine import native
from distkit.engine.storage.sharded import Sharded, Slot, compute, copied
from distkit.engine.tape import Node, recording, set_recording
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.calls import note, unnoted
from distkit.engine.toolkit.movement import relayout
from distkit.engine.toolkit.operands import as_tensor
from distkit.engine.toolkit.stages import Path, Picked, Stage, dense_strides, simplified

F = TypeVar("F", bound=Callable[..., Any])

_for_the_user: ContextVar[bool] = ContextVar("distkit_makes_views", default=False)
_NO_INDEX = object()
_LONG_PATH = 8  # stages are merged at multiples of this
# The modules that only pass the user's calls on.
_FRONT = frozenset(
    f"distkit.{name}"
    for name in (
        *("engine.tensors", "engine.toolkit.calls", "engine.toolkit.results"),
        *("core.profiling.recorder", "ops.autograd.fingerprints"),
        *("ops.interop.protocols", "ops.interop.binding", "numpy.functions"),
    )
)


class History:
    """The tape's node for the tensor at `path` in a cell, and so for its views.

    `detach` and `requires_grad_` start a new one, since they share values but not gradients.
    """

    __slots__ = ("cut_from", "node", "path")

    def __init__(self, node: Node | None, path: Path, cut_from: "History | None" = None) -> None:
        self.node, self.path = node, path
        self.cut_from = cut_from  # the history that a view made under `no_grad` does not follow


class Cell(native.CellBase):
    """`order` has the axes as NumPy would lay them out, slowest first; None for C order."""

    __slots__ = ("layout", "order", "owner", "value")

    def __init__(self, x: Tensor, order: Shape | None) -> None:
        self.value, self.layout, self.order = Tensor(x._data), x._data.layout, order
        self.owner = weakref.ref(x)  # the views' `base`

    def whole(self) -> Tensor:
        """The value, in the shape that paths start from. A write may have left it in another."""
        data = self.value._data
        if data.layout is not self.layout:
            self.value._data = compute(data.mesh, self.layout, data.dtype, _reshaped, data)
        return self.value


def _reshaped(slot: Slot, block: Any) -> Any:
    return block.reshape(slot.shape)


class View(native.ViewBase):
    """What makes a tensor a view. `path` starts where that of its `history` ends.

    It has the tensor's layout, dtype and mesh, so that asking for those never reads the cell.
    """

    __slots__ = (
        *("cell", "history", "path", "layout", "dtype", "mesh"),
        *("serial", "is_turned", "has_read", "index"),
    )  # fmt: skip

    # `View(x, cell, history, path, is_turned, index)`
    cell: Cell
    history: History
    path: Path
    layout: Layout
    dtype: np.dtype
    mesh: Mesh
    serial: int
    is_turned: bool
    has_read: bool
    index: Any  # as the user spelt it, if that is how the view was made

    @property
    def is_whole(self) -> bool:
        return not (self.path or self.history.path)

    @property
    def is_far(self) -> bool:
        """Whether every rank holds what lies in the shards of some."""
        return self.layout.is_replicated and not self.cell.layout.is_replicated

    def apart(self, data: Sharded) -> Sharded:
        """This view's `data`, to keep. A small part must not hold on to all of its base."""
        return copied(data) if 2 * self.layout.size < self.cell.layout.size else data

    def is_of(self, x: Tensor, index: Any) -> bool:
        """Whether this is the view that `x[index]` gave, for this very object `index`."""
        base = x._view
        is_part = self.index is index and base is not None and base.history is self.history
        return is_part and bool(self.path) and self.path[:-1] == base.path

    def refresh(self, x: Tensor) -> None:
        """Give `x`, this view's tensor, the cell's present value."""
        if self.is_whole:
            self.show(x, self.cell.whole()._data)
            return
        if self.is_far:
            note(self.mesh, "reading a view of a split tensor that has changed", shape=x.shape)
        with set_recording(True):
            result = unnoted(self._read, self.cell.whole())
        self._number(result._node)
        self.show(x, result._data, result._node)

    def show(self, x: Tensor, data: Any, node: Node | None = None) -> None:
        self.cell.add(x)  # first, since Ctrl-C must not leave a view with a value but unlisted
        x._data, x._node, self.has_read = data, node if self.path else self.history.node, True

    def _read(self, whole: Tensor) -> Tensor:
        node, path, x = self.history.node, self.history.path, Tensor(whole._data)
        if node is None:
            path += self.path
        x = _along(x, path)
        if node is not None:
            x = _along(Tensor(x._data, node), self.path)
        return relayout(x, self.layout)

    def _number(self, node: Any) -> None:
        """One rank may read a view sooner than the others, but all must replay in one order."""
        base: Any = self.history.node
        for each in reversed(_lasting(node, base)):
            self.serial += 1  # a write under `no_grad` leaves the base its number
            each.number = base.number + self.serial

    def strides(self) -> Shape:
        strides = dense_strides(self.cell.layout.shape, self.cell.order)
        for stage in self.history.path + self.path:
            strides = stage.strides(strides)
        return strides

    def check_writable(self, op: str) -> None:
        for stage in self.history.path + self.path:
            if stage.refusal:
                raise ValueError(f"{op}: {stage.refusal}")
        source = self.history.cut_from
        if source is not None and source.node is not None and recording.get():
            raise RuntimeError(
                f"{op}: this view was made under no_grad, so a write to it would be missing from "
                "its base's gradient; write under no_grad too, or take the view again"
            )

    def write(self, x: Tensor, value: Tensor, *last: Stage) -> None:
        """Assign `value`, which is no view, to this view's tensor `x`, or to a part of that."""
        cell, history, path = self.cell, self.history, self.path + last
        cell.forget()
        if recording.get() and (history.node is not None or value._node is not None):
            self._write_tracked(path, value)
        else:
            _write(cell.whole(), history.path + path, value, may_reshape=True)
            if history.node is not None and history.node.leaf:
                history.node.marks = ()  # numbers that were taken from the old values are constants
        if not (self.path or history.path):
            self.show(x, cell.value._data)

    def _write_tracked(self, path: Path, value: Tensor) -> None:
        history, own = self.history, self.cell.whole()
        if history.path:
            own = Tensor(_along(own, history.path)._data, history.node)
            _write(own, path, value)
            self.store(own._data, own._node)
            return
        try:
            own._node = history.node
            _write(own, path, value)
        finally:
            history.node, own._node = own._node, None  # also if Ctrl-C came after the write

    def store(self, data: Any, node: Node | None) -> None:
        """New values and a new node for the tensor at which the history starts."""
        cell, history = self.cell, self.history
        if history.path:
            if node is not history.node:
                history.node = Node(data.dtype)  # after Ctrl-C no gradient is better than the old
            with set_recording(False):
                _write(cell.whole(), history.path, Tensor(data))
            history.node = node
        else:
            cell.value._data, history.node = data, node


def _lasting(node: Any, base: Node | None) -> list[Node]:
    """The nodes that lead from a view's to its base's, which will now outlast a backward pass."""
    made = []
    while node is not base:
        node.lasts = True
        made.append(node)
        (node,) = node.parents
    return made


def _along(x: Tensor, path: Path) -> Tensor:
    for stage in simplified(path):
        x = stage.read(x)
    return x


def _write(x: Tensor, path: Path, value: Tensor, may_reshape: bool = False) -> None:
    first, *rest = simplified(path) if len(path) > 1 else path
    if not rest:
        first.write(x, value)
    elif may_reshape and first.stays:
        # The reshaped blocks are then the only way to the memory, so the write is in place.
        x._data = first.read(x)._data
        _write(x, tuple(rest), value)
    else:
        part = first.read(x)
        part = Tensor(part._data, part._node)
        _write(part, tuple(rest), value)
        first.write(x, part)


def shared(x: Tensor, order: Shape | None = None) -> View:
    """`x`'s view, which for a tensor that had none is that of all of a new cell."""
    if x._view is None:
        View(x, Cell(x, order), History(x._node, ()), (), bool(order), _NO_INDEX)
    return x._view


def is_scalar(x: Tensor) -> bool:
    """Whether NumPy would have a scalar here, which cannot change, and not a 0-d array."""
    return x._view is None and not x._data.layout.ndim


def as_array(x: Tensor) -> Tensor:
    """For a result that NumPy makes an array even if it has no axes, and so can write to."""
    if is_scalar(x):
        shared(x)
    return x


def make_view(result: Tensor, x: Tensor, stage: Stage, index: Any = _NO_INDEX) -> Tensor:
    """Make the new tensor `result`, which `stage` gives, a view of `x`."""
    if (base := x._view) is None and is_scalar(x):
        return result if index is _NO_INDEX else as_array(result)  # as `s.T` and `s[...]` are
    base = base or shared(x)
    history, path = base.history, (*base.path, stage)
    if not len(path) % _LONG_PATH:
        path, index = simplified(path), _NO_INDEX  # its last stage is no longer that index
    if history.node is not None and result._node is None:
        history, path = History(None, history.path + path, history), ()
    elif history.node is not None:
        _lasting(result._node, x._node)
    View(result, base.cell, history, path, base.is_turned or stage.turns, index)
    return result


def viewed(result: Tensor, x: Tensor, stage: Stage) -> Tensor:
    """For an op that is declared with `view=True`: `make_view`, if the call is the user's."""
    return make_view(result, x, stage) if _for_the_user.get() else result


def set_node(x: Tensor, node: Node | None) -> None:
    """Start `x`'s history anew, and that of its views. A view goes on sharing its values."""
    view = x._view
    if view is not None and view.path:
        view.history, view.path = History(node, simplified(view.history.path + view.path)), ()
    elif view is not None:
        view.history.node, view.history.cut_from = node, None
        readers = view.cell.readers()
        view.cell.forget(*[y for y in readers if y is x or y._view.history is not view.history])
    if view is None or view.has_read:
        x._node = node


def take_place(x: Tensor, result: Tensor) -> None:
    """Make `x` the view that `result` is, or no view. Its own views stay with what it was."""
    if result._view is not None:
        result._view.cell.add(x)
    x._data, x._node, x._view, result._view = result._data, result._node, result._view, None


def is_users_call(frame: FrameType | None) -> bool:
    while frame and (name := frame.f_globals.get("__name__")) in _FRONT:
        frame = frame.f_back
    return not (frame and str(name).startswith(OWN_PREFIX))


def wants_view(frame: FrameType) -> bool:
    """For an op that asks by itself, where every moment counts. `frame` is its caller's."""
    return is_users_call(frame) or _for_the_user.get()


native.know(View=View, Cell=Cell, History=History, make_view=make_view, wants_view=wants_view)
# Serial numbers leave room for the nodes of every read.
native.know(long_path=_LONG_PATH, next_serial=itertools.count(1 << 64, 1 << 64).__next__)


def detached(x: Tensor) -> Tensor:
    """`Tensor.detach`. For the user it shares its values with `x`, as in PyTorch."""
    result = Tensor(x._data)
    if not is_scalar(x) and is_users_call(sys._getframe(1)):
        base = shared(x)
        history = History(None, base.history.path + base.path)
        View(result, base.cell, history, (), base.is_turned, _NO_INDEX)
    return result


def counted_once(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Their values, with zeros for the elements that an earlier one of them shows too."""
    uses = collections.Counter(x._view.cell for x in tensors if x._view is not None)
    left = {cell: Tensor(cell.whole()._data) for cell, count in uses.items() if count > 1}
    parts = []
    for x in tensors:
        if x._view is not None and (rest := left.get(x._view.cell)) is not None:
            path = (*x._view.history.path, *x._view.path, Picked(x.shape, (...,)))
            x = Tensor(copied(_along(rest, path)._data))
            _write(rest, path, as_tensor(np.zeros((), x.dtype), x.mesh))
        parts.append(x)
    return parts


def making_views(fn: F) -> F:
    """Within `fn`, `viewed` makes views if the user called it, or called another such op."""

    @functools.wraps(fn)
    def viewing(*args: Any, **kwargs: Any) -> Any:
        if not is_users_call(sys._getframe(1)):
            return fn(*args, **kwargs)
        token = _for_the_user.set(True)
        try:
            return fn(*args, **kwargs)
        finally:
            _for_the_user.reset(token)

    return viewing  # type: ignore[return-value]
