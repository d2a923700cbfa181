"""Which rank keeps the optimizer's state for which rows of each parameter."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

# PyTorch rounds differently in a vector's lanes and in the tail of a loop. A cut at a multiple of
# this many elements leaves every element where it was.
_GRAIN = 128
_SMALL = 8  # a parameter stays whole if a rank's share is at least this many times as large


def rows_of(param: Any) -> int:
    return len(param) if param.ndim else 1


class Partition:
    """`counts[param]` has the rows of each rank, in order. It follows from the shapes alone."""

    def __init__(self, ranks: int, may_cut: bool) -> None:
        self.ranks, self.may_cut = ranks, may_cut
        self.counts: dict[Any, list[int]] = {}
        # Frozen parameters get no state, until they thaw. So each kind is balanced by itself.
        self._loads = {True: [0] * ranks, False: [0] * ranks}

    def add(self, params: Sequence[Any]) -> None:
        """The largest go first, each to the rank that has least."""
        for is_trained, loads in self._loads.items():
            kind = [param for param in params if param.requires_grad == is_trained]
            share = (sum(loads) + sum(param.nbytes for param in kind)) / self.ranks
            for param in sorted(kind, key=lambda param: -param.nbytes):
                if param.nbytes * _SMALL > share and self._can_cut(param):
                    counts = self._even(param)
                else:
                    counts = [0] * self.ranks
                    counts[loads.index(min(loads))] = rows_of(param)
                self.counts[param] = counts
                for rank, count in enumerate(counts):
                    loads[rank] += count and param.nbytes * count // rows_of(param)

    def _can_cut(self, param: Any) -> bool:
        return self.may_cut and rows_of(param) > _row_grain(param) and _is_in_row_order(param)

    def _even(self, param: Any) -> list[int]:
        grain, rows = _row_grain(param), rows_of(param)
        cuts = (round(rows * rank / self.ranks / grain) * grain for rank in range(self.ranks))
        starts = [min(cut, rows) for cut in cuts]
        return [stop - start for start, stop in itertools.pairwise([*starts, rows])]

    def rows(self, param: Any, rank: int) -> range:
        start = sum(self.counts[param][:rank])
        return range(start, start + self.counts[param][rank])


def _row_grain(param: Any) -> int:
    return _GRAIN // math.gcd(_GRAIN, math.prod(param.shape[1:]))


def _is_in_row_order(param: Any) -> bool:
    return param.stride(0) == math.prod(param.shape[1:])
