"""What a checkpoint holds, by dotted names: for one process, with no mesh and no other library."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from distkit.files.access import naming
from distkit.files.checkpoints import manifest
from distkit.files.checkpoints.loading import open_data
from distkit.files.checkpoints.manifest import Entry, Manifest
from distkit.files.checkpoints.series import path_of, steps_in
from distkit.files.checkpoints.state import rebuilt
from distkit.files.leftovers import MANIFEST
from distkit.files.reading import ReadAt
from distkit.files.versions import peek_one_version

T = TypeVar("T")
_ARRAYS = {
    "array": "NumPy",
    "scalar": "NumPy",
    "bytes": "bytes",
    "torch": "PyTorch",
    "jax": "JAX",
    "jax_weak": "JAX",
    "jax_key": "JAX key",
}


class Item(NamedTuple):
    """One leaf of the state."""

    keys: tuple[str, ...]
    kind: str  # who made the array; empty for a plain value
    value: Any  # for an array, its `Entry`

    @property
    def name(self) -> str:
        return ".".join(self.keys)


class Contents(NamedTuple):
    path: str
    steps: list[int]  # of the folder of checkpoints, if one was named
    described: Manifest
    items: list[Item]
    read_at: ReadAt


def with_contents(op: str, path: str, key: str | None, use: Callable[[Contents], T]) -> T:
    """`use` what lies under `key`. It starts again if a running job replaces the checkpoint."""
    with naming(op, path):
        is_series = os.path.isdir(path) and not os.path.exists(os.path.join(path, MANIFEST))
        steps = steps_in(path) if is_series else []
    path = path_of(path, steps[-1]) if steps else path

    def read() -> T:
        with contextlib.ExitStack() as held, naming(op, path):
            described = manifest.read(path)
            with manifest.damage_reported():
                items = list(_items(described.state, described.entries, ()))
            read_at = open_data(path, described, held)
            return use(Contents(path, steps, described, _under(key, items), read_at))

    return peek_one_version(op, os.path.join(path, MANIFEST), read)


def _items(tree: Any, entries: list[Entry], keys: tuple[str, ...]) -> Iterator[Item]:
    match tree:
        case {"dict": pairs} | {"counter": pairs} | {"state_dict": [pairs, _]}:
            for key, part in pairs:
                yield from _items(part, entries, (*keys, str(rebuilt(key, [], None))))
        case list(parts) | {"tuple": parts}:
            for number, part in enumerate(parts):
                yield from _items(part, entries, (*keys, str(number)))
        case dict() if tree.keys() & _ARRAYS.keys():
            ((kind, place),) = tree.items()
            entry = entries[place[0] if isinstance(place, list) else place]
            yield Item(keys, "distkit" if entry.is_tensor else _ARRAYS[kind], entry)
        case _:
            yield Item(keys, "", rebuilt(tree, [], None))


def _under(key: str | None, items: list[Item]) -> list[Item]:
    """Their names lose `key`, unless that is the whole name."""
    if key is None:
        return items
    found = []
    for item in items:
        if item.name == key:
            found.append(item)
        elif item.name.startswith(f"{key}."):
            found.append(item._replace(keys=(item.name.removeprefix(f"{key}."),)))
    if not found:
        tops = list(dict.fromkeys(item.keys[0] for item in items if item.keys))
        raise ValueError(f"it has nothing under {key!r}; its keys begin with {tops[:20]}")
    return found
