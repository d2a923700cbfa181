"""Which dimension of a dataset to split, when the caller names none."""

from collections.abc import Hashable
from typing import Any


def chosen_dimension(dataset: Any) -> Hashable | None:
    """That of time, or else the one that cuts the data most finely."""
    if "time" in dataset.dims:
        return "time"
    arrays = [array for array in dataset.data_vars.values() if array.dtype.kind in "biufc"]

    def bytes_per_step(dim: Hashable) -> float:
        """A variable without the dimension stays whole, so all of it counts."""
        return sum(array.nbytes / (array.sizes.get(dim) or 1) for array in arrays)

    # Sorted, since ranks may list a Zarr group in different orders.
    dims = sorted({dim for array in arrays for dim in array.dims}, key=str)
    return min(dims, key=bytes_per_step, default=None)
