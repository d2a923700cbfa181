"""NCCL, played by MPI. STANDIN_NCCL is "absent" for no library, or "broken" for a failed start."""

import os
import pickle
import secrets

from cupy import _machine, cuda
from cupy._machine import Violation

available = os.environ.get("STANDIN_NCCL") != "absent"
NCCL_UINT8 = 1
_ID_BYTES = 128
_groups = []  # the calls of each open group


class NcclError(RuntimeError):
    def __init__(self, status):
        self.status = status
        super().__init__(f"NCCL error {status}")

    def __reduce__(self):
        return type(self), (self.status,)


def _mpi():
    from mpi4py import MPI

    return MPI


def get_version():
    return 22707


def get_unique_id():
    return pickle.dumps((_mpi().COMM_WORLD.rank, 20000 + secrets.randbelow(9999))).ljust(_ID_BYTES)


def groupStart():
    _groups.append([])


def groupEnd():
    mpi, calls = _mpi(), _groups.pop()
    statuses = [mpi.Status() for _ in calls]
    mpi.Request.Waitall([post(data, peer) for post, data, peer in calls], statuses)
    for (post, data, _), status in zip(calls, statuses):
        if post.__name__ == "Irecv" and status.Get_count(mpi.BYTE) != len(data):
            raise Violation("a receive and its send differ in length")


def _meet(count, token, rank):
    """Every member's rank in the world and its card, by way of the maker of `token`."""
    world, (maker, tag) = _mpi().COMM_WORLD, pickle.loads(token)
    own = rank, world.rank, _machine.CARDS[_machine.thread.device]
    if world.rank != maker:
        return world.sendrecv(own, maker, tag, source=maker, recvtag=tag), tag
    members = sorted([own, *(world.recv(tag=tag) for _ in range(count - 1))])
    for _, other, _ in members:
        if other != maker:
            world.send(members, other, tag)
    return members, tag


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        if type(commId) is not bytes or len(commId) != _ID_BYTES:
            raise TypeError("commId must be the bytes from get_unique_id")
        members, tag = _meet(ndev, commId, rank)
        if len({card for *_, card in members}) < ndev or os.environ.get("STANDIN_NCCL"):
            raise NcclError(5)
        world = _mpi().COMM_WORLD
        self._comm = world.Create_group(world.group.Incl([m[1] for m in members]), tag)
        self._device = _machine.current_lane().device

    def _bytes(self, ptr, count, datatype, stream, writes):
        lane = cuda._streams[stream]._lane()
        if lane.device != self._device or datatype != NCCL_UINT8 or type(ptr) is not int:
            raise Violation("an NCCL call has the wrong device, datatype or pointer")
        memory = _machine.memory_at(ptr, count)
        _machine.queue([memory], [memory] * writes, lane=lane)
        _machine.counts["nccl"] += 1
        return memory.bytes[ptr - memory.ptr :][:count]

    def _post(self, post, data, peer):
        if not _groups:
            raise Violation("an NCCL send or receive outside a group can deadlock")
        _groups[-1].append((post, data, peer))

    def send(self, sendbuf, count, datatype, peer, stream):
        self._post(self._comm.Isend, self._bytes(sendbuf, count, datatype, stream, False), peer)

    def recv(self, recvbuf, count, datatype, peer, stream):
        self._post(self._comm.Irecv, self._bytes(recvbuf, count, datatype, stream, True), peer)

    def allGather(self, sendbuf, recvbuf, count, datatype, stream):
        own = self._bytes(sendbuf, count, datatype, stream, False).copy()
        whole = self._bytes(recvbuf, count * self._comm.size, datatype, stream, True)
        if 0 <= sendbuf - recvbuf < len(whole) and sendbuf != recvbuf + self._comm.rank * count:
            raise Violation("an all-gather in place must send from the rank's own run")
        self._comm.Allgather(own, whole)

    def check_async_error(self):
        pass

    def abort(self):
        pass
