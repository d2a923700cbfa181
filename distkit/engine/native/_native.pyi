from collections.abc import Sequence
from types import FrameType
from typing import Any, TypeVar

F = TypeVar("F")

ENTRIES: int  # the scheduler hears of a pending array when its mesh lists a multiple of this

def know(**objects: Any) -> None:
    """Hand over objects by their names in objects.h. A class's slots are looked up at once."""

class NodeBase:
    """`Sharded`'s constructor. Counts start at 0, flags as False and the other fields as None."""

    def __init__(
        self,
        mesh: Any,
        layout: Any,
        dtype: Any,
        blocks: list[Any] | None,
        rule: Any = None,
        operands: Sequence[Any] = (),
        /,
    ) -> None: ...

class TensorBase:
    def __init__(self, data: Any, node: Any = None, /) -> None: ...

def Operator(method: F, op: str, is_reflected: bool, /) -> F:
    """A binary `method` that calls the op of that name. It is skipped if the repeat is `direct`."""

class CellBase:
    """Knows the tensors that have read its value, and does not keep them alive."""

    def add(self, x: Any, /) -> None: ...
    def readers(self) -> list[Any]: ...
    def forget(self, *spared: Any) -> None:
        """Have the readers let go of the value, which is about to change."""

class ViewBase:
    """`View`'s constructor, which makes `x` that view unless it is one, and a cell's reader."""

    def __init__(
        self, x: Any, cell: Any, history: Any, path: Any, turned: bool, index: Any, /
    ) -> None: ...

def call(calls: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None, /) -> Any:
    """Make a call of an op's `Calls`: by its `Repeat` if it has one, else by `unrepeated`."""

def is_plain_call(index: Any, /) -> bool:
    """Whether `index` has `plain_words`, and no profile or the like must see the call."""

def note(journal: Any, text: bytes, signature: Any, /) -> None:
    """Add the call that the user's code is making to a journal."""

def arguments(slot: Any, operands: Sequence[Any], /) -> tuple[Any, ...]:
    """A kernel's: `slot`, and then the operands, with each array's block in its place."""

def arrays_of(values: Sequence[Any], /) -> list[Any]:
    """`values`, with each tensor's `_data` in its place."""

def enter(data: Any, steps: int, /) -> None:
    """List a new pending array with its mesh, whose barrier finishes it. It adds to `steps`."""

def pending(rule: Any, mesh: Any, operands: Sequence[Any], /) -> Any:
    """The map `rule` of arrays, and of numbers as 0-d arrays; None if it must run now."""

def mapped(rule: Any, mesh: Any, reach: Any, numbers: Any, args: Any, frame: FrameType, /) -> Any:
    """A `Repeat.run`: `pending` of tensors, as a tensor. Each other argument has its number."""

def slice_of(rule: Any, layout: Any, data: Any, /) -> Any:
    """A slice of `data`'s source, which is finished for it if it fits: a stencil has several."""

def indexed(take: Any, stages: tuple[Any], args: Any, frame: FrameType, /) -> Any:
    """A `Repeat.run` of `x[index]`: `take` of its array, as a view if the caller wants one."""

def walk(root: Any, /) -> tuple[Any, list[Any], list[Any], list[Any], int, int]:
    """An `Expression`'s entries, `values`, `maps`, `named` and `watched`; and its pending steps."""
