import ctypes

from cupy import _machine
from cupy._machine import BaseMemory, OutOfMemoryError, Violation  # noqa: F401


class PooledMemory(BaseMemory):
    pass


class Memory(BaseMemory):
    pass


class MemoryAsync(BaseMemory):
    pass


class ManagedMemory(BaseMemory):
    pass


_peer_copies = []


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    def copy_from_device_async(self, src, size, stream=None):
        if any(p.ptr + size > p.mem.ptr + p.mem.size for p in (self, src)):
            raise Violation("a copy runs past the end of an allocation")
        lane = _machine.queue([src.mem], [self.mem], peers=True, lane=stream and stream._lane())
        if src.device_id != self.device_id:
            _machine.counts["peer copies"] += 1
            _peer_copies[:] = [c for c in _peer_copies if not _machine.covers(_machine.host, c)]
            others = (copy for copy in _peer_copies if lane not in copy)
            _machine.peer_waits.append(sum(_machine.covers(lane.clock, c) for c in others))
            _peer_copies[:] = [*_peer_copies[-15:], lane.now()]
        ctypes.memmove(self.ptr, src.ptr, size)


class MemoryPool:
    def set_limit(self, size=None, fraction=None):
        _machine.limits[_machine.thread.device] = size

    def total_bytes(self):
        return _machine.used[_machine.thread.device]

    def free_all_blocks(self, stream=None):
        pass
