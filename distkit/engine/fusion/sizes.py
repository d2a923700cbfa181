"""From which size the engine takes over."""

from distkit.core.layout.layouts import Layout
from distkit.core.mesh import Mesh

# Elements in a block. Below this an op's arrays stay in the cache, and deferring it saves nothing.
LARGE = 1 << 18
# A GPU defers only blocks that are this many times as large: a smaller op takes less time there
# than Python does to start it, and each new chain has to be compiled.
GPU_FACTOR = 4


def is_large(layout: Layout) -> bool:
    """Only the layout decides, since the order of a sum follows from this."""
    return layout.mean_block >= LARGE


def is_worth_deferring(mesh: Mesh, layout: Layout) -> bool:
    factor = 1 if mesh.devices[0].kind == "cpu" else GPU_FACTOR
    return mesh.fuse and layout.mean_block >= LARGE * factor
