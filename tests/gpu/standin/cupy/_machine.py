"""The simulated GPUs: their memory, their streams, and the order between them.

Work is done at once, but each stream keeps a vector clock of what it is known to come after. An
access that no event or synchronisation orders after an earlier one is a race on real hardware.

STANDIN_GPUS is the number of cards in the machine; CUDA_VISIBLE_DEVICES picks among them.
"""

import os
import threading
import weakref
from collections import Counter

import numpy as np


class Violation(AssertionError):
    """Something that real CuPy lets pass, and that goes wrong or is slow on a GPU."""


def _visible():
    cards = range(int(os.environ.get("STANDIN_GPUS", "2")))
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    return list(cards) if chosen is None else [int(n) for n in chosen.split(",") if n]


CARDS = _visible()
contexts = set()  # the devices that this process has touched
counts = Counter()  # of "syncs", "uploads", "downloads", "peer copies", "given to MPI", "nccl"
peer_waits = []  # per peer copy: how many earlier ones it had to wait for
used, limits = Counter(), Counter()  # bytes, by device
host = {}  # the host's clock
late = []  # violations found in destructors, which cannot raise
in_flight = []  # uploads from pinned memory: when, the buffer, and the bytes that it had


class _Thread(threading.local):
    def __init__(self):
        self.device = 0
        self.streams = {}


thread = _Thread()


def join(clock, other):
    for lane, time in other.items():
        clock[lane] = max(clock.get(lane, 0), time)


def covers(clock, other):
    return all(clock.get(lane, 0) >= time for lane, time in other.items())


class Lane:
    """One stream of one device."""

    def __init__(self, device):
        self.device, self.clock = device, {}

    def now(self):
        return {self: self.clock.get(self, 0)}


default_lanes = [Lane(device) for device in range(len(CARDS))]


def current_lane():
    contexts.add(thread.device)
    stream = thread.streams.get(thread.device)
    return stream.lane if stream else default_lanes[thread.device]


def queue(reads=(), writes=(), peers=False, lane=None):
    """Account for one kernel or copy that uses these allocations."""
    lane = lane or current_lane()
    if late:
        raise Violation(late.pop())
    join(lane.clock, host)
    for memory in (*reads, *writes):
        if memory.device_id != lane.device and not peers:
            raise Violation(f"an operand is on GPU {memory.device_id}, the work on {lane.device}")
        if not covers(lane.clock, memory.written):
            raise Violation("no event orders this work after another stream's write")
    if not all(covers(lane.clock, memory.read) for memory in writes):
        raise Violation("no event orders this write after another stream's read")
    time = lane.clock[lane] = lane.clock.get(lane, 0) + 1
    for memory in reads:
        memory.read[lane] = time
    for memory in writes:
        memory.written = {lane: time}
    return lane


def host_learns(clock):
    """The host now knows that the work in `clock` is done."""
    for moment, buffer, before in in_flight:
        if covers(clock, moment) and (buffer() is None or buffer().tobytes() != before):
            late.append("a pinned buffer was changed or freed while the GPU was reading it")
    in_flight[:] = [upload for upload in in_flight if not covers(clock, upload[0])]
    join(host, clock)
    if late:
        raise Violation(late.pop())


def host_waits(clock):
    counts["syncs"] += 1
    host_learns(clock)


class OutOfMemoryError(MemoryError):
    pass


_ALIGN, _GUARD, _RUBBISH = 256, 64, 0x5A
_live = weakref.WeakValueDictionary()


class BaseMemory:
    """An allocation: rubbish at first, and followed by bytes that nothing may touch."""

    size = 0

    def __init__(self, size):
        self.lane = current_lane()
        self.device_id, self.read, self.written = self.lane.device, {}, {}
        if 0 < limits[self.device_id] < used[self.device_id] + size:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        raw = np.empty(size + _ALIGN + _GUARD, np.uint8)
        start = -raw.ctypes.data % _ALIGN
        self.bytes, self.size = raw[start : start + size + _GUARD], size
        self.bytes[: 1 << 20] = self.bytes[size:] = _RUBBISH
        self.ptr = self.bytes.ctypes.data
        used[self.device_id] += size
        _live[self.ptr] = self
        # The pool hands out memory that queued work may still be using in its last role.
        self.written = self.lane.now()

    def check_guard(self):
        if (self.bytes[self.size :] != _RUBBISH).any():
            raise Violation("a kernel wrote past the end of an allocation")

    def __del__(self, used=used, late=late, covers=covers, join=join, host=host):
        if not self.size:
            return
        used[self.device_id] -= self.size
        known = dict(host)
        join(known, self.lane.clock)
        if not covers(known, self.read):
            late.append("memory went back to its pool while another stream was reading it")


def memory_at(ptr, nbytes):
    for memory in _live.values():
        if memory.ptr <= ptr and ptr + nbytes <= memory.ptr + memory.size:
            return memory
    raise Violation(f"{nbytes} bytes at {ptr:#x} are not in one GPU allocation")


class Pinned(np.ndarray):
    """The owner of a page-locked buffer."""


def pinned_owner(array):
    while isinstance(array, np.ndarray) and not isinstance(array, Pinned):
        array = array.base
    return array if isinstance(array, Pinned) else None
