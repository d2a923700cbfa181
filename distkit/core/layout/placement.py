"""Which device and rank holds which shard."""

from bisect import bisect_right
from itertools import accumulate

from distkit.core.layout.layouts import Layout


def part_start(total: int, parts: int, part: int) -> int:
    """Where `part` begins when `np.array_split` cuts `total` items into `parts`."""
    return part * (total // parts) + min(part, total % parts)


class Placement:
    """Deals shards to the devices of all ranks, in order, by `np.array_split`'s rule."""

    def __init__(self, devices_per_rank: tuple[int, ...], rank: int) -> None:
        self.rank = rank
        self.num_ranks = len(devices_per_rank)
        self._first_device = [0, *accumulate(devices_per_rank)]
        self.num_devices = self._first_device[-1]

    def shards_of(self, rank: int, num_shards: int) -> range:
        first, last = self._first_device[rank : rank + 2]
        total = self.num_devices
        return range(part_start(num_shards, total, first), part_start(num_shards, total, last))

    def _device_of(self, shard: int, num_shards: int) -> int:
        each, longer = divmod(num_shards, self.num_devices)
        if shard < longer * (each + 1):
            return shard // (each + 1)
        return (shard - longer) // each

    def local_device_of(self, shard: int, num_shards: int) -> int:
        return self._device_of(shard, num_shards) - self._first_device[self.rank]

    def local_blocks(self, layout: Layout) -> range:
        """The numbers of this rank's blocks. A replicated or rooted block is number 0."""
        if layout.num_shards:
            return self.shards_of(self.rank, layout.num_shards)
        return range(layout.root in (None, self.rank))

    def holder(self, layout: Layout, block: int) -> int:
        """The rank that holds `block`; of a replicated block, this one."""
        if layout.num_shards:
            return bisect_right(self._first_device, self._device_of(block, layout.num_shards)) - 1
        return self.rank if layout.root is None else layout.root
