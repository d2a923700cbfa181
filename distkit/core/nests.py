"""Values nested in mappings and dataclasses and, where the caller says so, in lists and tuples."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

MAX_DEPTH = 100
Path = tuple[Any, ...]  # the keys, field names and positions that lead to a leaf


def is_record(value: Any) -> bool:
    """Whether `value` is a mapping or a dataclass, and does not call itself an array."""
    kind = type(value)
    if not (isinstance(value, Mapping) or hasattr(kind, "__dataclass_fields__")):
        return False
    return not (hasattr(kind, "__array__") or hasattr(kind, "__dlpack__"))


def is_constant(value: Any) -> bool:
    """Whether a leaf of a batch has no rows, and so goes through unchanged."""
    return value is None or isinstance(value, int | float | complex | str | bytes)


def children(value: Any, sequences: bool = False) -> dict[Any, Any] | None:
    """What a container holds, by key; None for a leaf."""
    if sequences and isinstance(value, list | tuple):
        return dict(enumerate(value))
    if not is_record(value):
        return None
    if isinstance(value, Mapping):
        return dict(value.items())
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def refilled(container: Any, items: dict[Any, Any]) -> Any:
    """A new container of the same type that holds `items`."""
    if isinstance(container, list | tuple):
        return getattr(container, "_make", type(container))(items.values())
    if isinstance(container, Mapping):
        return _refilled_mapping(container, items)
    # Not by its constructor, whose checks may expect other types of values.
    made = copy.copy(container)
    for name, value in items.items():
        object.__setattr__(made, name, value)
    return made


def _refilled_mapping(container: Mapping[Any, Any], items: dict[Any, Any]) -> Any:
    if isinstance(container, dict | UserDict):
        # A copy keeps attributes, such as a defaultdict's factory.
        made = copy.copy(container)
        if list(made) != list(items):
            made.clear()
        for key, value in items.items():
            made[key] = value
        return made
    try:
        return type(container)(items)  # type: ignore[call-arg]
    except (TypeError, ValueError, AttributeError):
        return items  # it stands for something else, as an open .npz file does


def map_leaves(
    fn: Callable[[Path, Any], Any], nest: Any, sequences: bool = False, path: Path = ()
) -> Any:
    """`nest` with `fn(path, leaf)` in place of each leaf."""
    items = _children_at(path, nest, sequences)
    if items is None:
        return fn(path, nest)
    mapped = {key: map_leaves(fn, item, sequences, (*path, key)) for key, item in items.items()}
    return refilled(nest, mapped)


def leaves(nest: Any, sequences: bool = False, path: Path = ()) -> dict[Path, Any]:
    items = _children_at(path, nest, sequences)
    if items is None:
        return {path: nest}
    found: dict[Path, Any] = {}
    for key, item in items.items():
        found |= leaves(item, sequences, (*path, key))
    return found


def _children_at(path: Path, value: Any, sequences: bool) -> dict[Any, Any] | None:
    if len(path) > MAX_DEPTH:
        raise ValueError(f"a value is nested more than {MAX_DEPTH} deep, or contains itself")
    return children(value, sequences)


def map_arrays(name: str, fn: Callable[[Path, Any], Any], nest: Any) -> Any:
    """`map_leaves` for a batch: constants stay, and an error says which leaf of `name` it met."""

    def apply(path: Path, leaf: Any) -> Any:
        try:
            return leaf if is_constant(leaf) else fn(path, leaf)
        except (TypeError, ValueError) as error:
            error.add_note(f"This concerns {spelled(name, path)}.")
            raise

    return map_leaves(apply, nest)


def zip_arrays(op: str, fn: Callable[[list[Any]], Any], nests: Sequence[Any]) -> Any:
    """The structure that `nests` share, with `fn` of the list of their arrays at each place."""
    first, *others = found = [leaves(nest) for nest in nests]
    for other in others:
        if unpaired := [path for path in first | other if path not in first or path not in other]:
            where = spelled("", max(unpaired, key=len))
            raise ValueError(f"{op}: the operands must have one structure, but some lack {where}")
        for path, leaf in first.items():
            constants = is_constant(leaf) + is_constant(other[path])
            if constants == 1 or (constants and repr(leaf) != repr(other[path])):
                raise ValueError(
                    f"{op}: {spelled('', path)} must be an array in every operand, or the same "
                    "constant in all"
                )
    return map_arrays("the entry ", lambda path, _: fn([own[path] for own in found]), nests[0])


def hollow(nest: Any, sequences: bool = False) -> Any:
    """`nest`'s containers alone, to be sent to a rank that lacks them."""
    return map_leaves(lambda path, leaf: None, nest, sequences)


def spelled(name: str, path: Path) -> str:
    return name + "".join(f"[{key!r}]" for key in path)
