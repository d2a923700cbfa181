"""What shards send each other without a plan, since only they know who needs what."""

from collections.abc import Iterable, Sequence
from typing import Any

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout, replicated, split_layout
from distkit.core.layout.spans import spans_of
from distkit.core.mesh import Mesh
from distkit.engine.storage.sharded import slots

Parts = dict[int, Array]  # by the other shard


def from_all(mesh: Mesh, layout: Layout, own: list[Any]) -> list[Any]:
    """The small values that all blocks of `layout` give, in order, from those of the local ones."""
    return own if layout.is_replicated else [x for some in mesh.transport.share(own) for x in some]


def layout_of_finds(mesh: Mesh, source: Layout, counts: list[int]) -> Layout:
    """Of a vector to which each local block of `source` gives so many elements."""
    counts = from_all(mesh, source, counts)
    shape = (sum(counts),)
    return replicated(shape) if source.is_replicated else split_layout(shape, 0, spans_of(counts))


def told(mesh: Mesh, layout: Layout, notes: Sequence[Iterable[tuple[int, Any]]]) -> list[Any]:
    """Each local shard has a small value for some others. What each is told, in shard order."""
    here = slots(mesh, layout)
    letters: list[list[Any]] = [[] for _ in range(mesh.num_ranks)]
    for slot, own in zip(here, notes):
        for other, value in own:
            letters[mesh.placement.holder(layout, other)].append((other, slot.index, value))
    heard: dict[int, list[tuple[int, Any]]] = {slot.index: [] for slot in here}
    for letter in mesh.transport.deal(letters):
        for shard, sender, value in letter:
            heard[shard].append((sender, value))
    return list(heard.values())


def swap(
    mesh: Mesh, layout: Layout, leaving: list[Parts], landing: list[Parts], signature: int
) -> None:
    """Copy the parts that are `leaving` each local shard to where they are `landing`."""
    here, holder = slots(mesh, layout), mesh.placement.holder
    out = {(to, slot.index): x for slot, own in zip(here, leaving) for to, x in own.items()}
    sends: dict[int, list[Array]] = {}
    receives: dict[int, list[Array]] = {}
    copies = []
    for slot, places in zip(here, landing):
        for sender, place in places.items():
            if (slot.index, sender) in out:
                copies.append((slot.device, place, out.pop((slot.index, sender))))
            else:
                receives.setdefault(holder(layout, sender), []).append(place)
    for pair in sorted(out):
        sends.setdefault(holder(layout, pair[0]), []).append(out[pair])
    mesh.transport.swap(signature, sends, receives, lambda: mesh.devices[0].copy_all(copies, False))
