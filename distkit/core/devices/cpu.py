"""CPU devices. Several in one process are threads."""

import ctypes
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from distkit.core.devices.arrays import to_host
from distkit.core.devices.base import Array, Copy, Device, Task
from distkit.core.devices.workers import in_parallel

# glibc hands freed memory back to the system unless it has seen a larger block freed, so a loop
# would fault its arrays in anew at every step. After this block, which is never touched, it keeps
# up to 64 MiB for reuse, as it does in any program that has freed an array of this size.
np.empty(31 << 20, np.uint8)

_M_TOP_PAD, _MOST_KEPT = -2, 1 << 30
_kept = 64 << 20


def keep_freed_memory(nbytes: int) -> None:
    """Have glibc keep that much instead, up to 1 GiB, for a loop that frees more at each step."""
    global _kept
    if min(nbytes, _MOST_KEPT) > _kept and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        _kept = min(nbytes, _MOST_KEPT)
        mallopt(_M_TOP_PAD, _kept)


class Cpu(Device):
    kind = "cpu"
    xp = np
    empty: Any = staticmethod(np.empty)
    zeros: Any = staticmethod(np.zeros)

    def __str__(self) -> str:
        return "cpu"

    @property
    def fft(self) -> Any:
        """SciPy's transforms run on several lines at once, and are several times as fast."""
        import scipy.fft

        return scipy.fft

    def put(self, array: Array) -> Array:
        return to_host(array)

    def copy(self, target: Array, source: Array) -> None:
        target[...] = self.put(source)

    def copy_all(self, copies: Sequence[Copy], heavy: bool) -> None:
        if heavy:
            super().copy_all(copies, heavy)
            return
        for _, target, source in copies:
            target[...] = to_host(source)

    def synchronize(self) -> None:
        """NumPy's calls are finished when they return."""

    def run(self, fn: Callable[..., Any], tasks: Sequence[Task], heavy: bool) -> list[Any]:
        if len(tasks) == 1:
            return [fn(*tasks[0][1])]
        if not heavy or not tasks or tasks[0][0] is tasks[-1][0]:
            return [fn(*args) for _, args in tasks]
        per_device = [[args for _, args in run] for _, run in groupby(tasks, lambda t: t[0])]
        results = in_parallel(lambda calls: [fn(*args) for args in calls], per_device)
        return [result for run in results for result in run]


HOST = Cpu()
