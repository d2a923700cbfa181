"""From which size the engine takes over."""

from distkit.core.layout.layouts import Layout
from distkit.core.mesh import Mesh

# Elements in a block that no longer stay in the cache. Sums of such blocks have their own order.
LARGE = 1 << 18
# Ops wait on blocks this many times as small. Below that, NumPy has finished an op before the
# engine could start one.
WAITING_SHARE = 64
# A GPU defers only blocks that are this many times as large: a smaller op takes less time there
# than Python does to start it, and each new chain has to be compiled.
GPU_FACTOR = 4


def is_large(layout: Layout) -> bool:
    """Only the layout decides, since the order of a sum follows from this."""
    return layout.mean_block >= LARGE


def is_worth_waiting(mesh: Mesh, layout: Layout) -> bool:
    if mesh.is_on_cpus:
        return layout.mean_block * WAITING_SHARE >= LARGE
    return layout.mean_block >= LARGE * GPU_FACTOR
