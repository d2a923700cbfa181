"""The stream that a movement plan makes of streams: what arrived, and what is still to be read."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distkit.core.devices.base import Array
from distkit.core.layout.layouts import Layout
from distkit.core.layout.plans import Box, Tile, as_slice, positions_within
from distkit.core.layout.tiling import extent
from distkit.core.mesh import Mesh
from distkit.engine.storage.formulas import Formula
from distkit.engine.storage.sharded import Sharded, Slot
from distkit.engine.storage.streams import Stream, streamed, values_of

Patch = tuple[Box, Any]  # a box of a block, and its values: an array, a Part or a Formula


def patchwork(
    mesh: Mesh,
    layout: Layout,
    dtype: np.dtype,
    patches: list[list[Patch]],
    sources: Sequence[Sharded],
) -> Sharded:
    """`patches` has a list for each local block. What none of them covers is zero."""

    def reader(slot: Slot, tile: Tile, own: list[list[Patch]], *_: Sharded) -> Array:
        shape, out = extent(tile), None
        for box, patch in own[slot.position]:
            hit = tuple(positions_within(rows, at.start, at.stop) for rows, at in zip(box, tile))
            if not all(found := [rows[some] for rows, some in zip(box, hit)]):
                continue
            values = patch.part(hit) if type(patch) is Formula else values_of(patch[hit])
            if values.shape == shape and all(rows.step > 0 for rows in found):
                return slot.device.put(values)
            out = slot.device.zeros(shape, dtype) if out is None else out
            slot.device.copy(out[(*map(as_slice, found, [at.start for at in tile]),)], values)
        return slot.device.zeros(shape, dtype) if out is None else out

    return streamed(mesh, layout, dtype, Stream(reader), patches, *sources)
