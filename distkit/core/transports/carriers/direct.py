"""Carriers that take GPU memory as it is: NCCL and CUDA-aware MPI."""

from array import array as c_array
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from distkit.core.devices.arrays import address, is_gpu_array
from distkit.core.devices.base import Array, Copy
from distkit.core.devices.cuda import Gpu, gpu_of
from distkit.core.transports.carriers.host import Messages, Wait
from distkit.core.transports.carriers.staging import StagedCarrier

_NOTHING, _PACKING, _MPI = range(3)  # what an array needs before, or in place of, NCCL


class _Packed:
    """Messages in which a contiguous array on `device` stands for each one that is `unfit`."""

    def __init__(
        self, device: Gpu, unfit: Callable[[Array], bool], sends: Messages, receives: Messages
    ) -> None:
        self.device, self._unfit = device, unfit
        self._copies: dict[Any, Array] = {}  # one array often goes to many ranks
        self._landings: list[Copy] = []
        self.sends = _each(self._outgoing, sends)
        self.receives = _each(self._incoming, receives)

    def _outgoing(self, array: Array) -> Array:
        if not self._unfit(array):
            return array
        key = address(array), array.shape, array.strides, array.dtype
        if key not in self._copies:
            self._copies[key] = self.device.clone(array)
        return self._copies[key]

    def _incoming(self, array: Array) -> Array:
        if not self._unfit(array):
            return array
        landing = self.device.empty(array.shape, array.dtype)
        self._landings.append((gpu_of(array), array, landing))
        return landing

    def unpack(self) -> None:
        self.device.copy_all(self._landings, False)


def _each(fn: Callable[[Array], Array], messages: Messages) -> Messages:
    return {peer: [fn(a) for a in arrays if a.size] for peer, arrays in messages.items()}


def _arrays(messages: Messages) -> Iterator[tuple[int, Array]]:
    return ((peer, array) for peer, arrays in messages.items() for array in arrays)


class CudaMpiCarrier(StagedCarrier):
    """For an MPI that takes device pointers. It knows nothing of streams.

    Many such libraries serve one GPU per process, so arrays on a rank's others are staged.
    """

    name = "cuda-mpi"
    chunk_bytes = 1 << 24

    def __init__(self, mpi: Any, comm: Any, device: Gpu) -> None:
        super().__init__(mpi, comm)
        self.device = device

    def is_direct(self, array: Array) -> bool:
        return super().is_direct(array) or (self.device.holds(array) and not self._unfit(array))

    def _unfit(self, array: Array) -> bool:
        if not self.device.holds(array):
            return False
        # mpi4py reads it through DLPack, and refuses a negative stride even on an axis of length 1.
        return not array.flags.c_contiguous or any(stride < 0 for stride in array.strides)

    def transfer(
        self, sends: Messages, receives: Messages, wait: Wait, meanwhile: Callable[[], Any]
    ) -> None:
        packed = _Packed(self.device, self._unfit, sends, receives)
        meanwhile()
        # Also for what is received: queued work may still use the memory in its last role.
        self.device.synchronize()
        self.device.call(super().transfer, packed.sends, packed.receives, wait, lambda: None)
        packed.unpack()

    def all_gather(self, flat: Array, counts: Sequence[int], wait: Wait) -> bool:
        # Libraries that take device pointers in messages may not in non-blocking collectives.
        return False


class NcclCarrier(StagedCarrier):
    """Queues messages on the GPU's stream, so that the host does not wait for them.

    NCCL has no timeout: a GPU would wait for ever for a rank that failed. So after all that
    can fail, such as allocating, ranks vote over MPI, where a failure is heard. If any has an
    array on the host, the vote sends everything over MPI instead.
    """

    name = "nccl"

    def __init__(self, mpi: Any, comm: Any, device: Gpu, nccl: Any, communicator: Any) -> None:
        super().__init__(mpi, comm)
        self.device, self.nccl, self.communicator = device, nccl, communicator
        self._ballot = c_array("i", [0])  # MPI may write to it even after a failed wait

    def transfer(
        self, sends: Messages, receives: Messages, wait: Wait, meanwhile: Callable[[], Any]
    ) -> None:
        meanwhile()
        arrays = [array for both in (sends, receives) for _, array in _arrays(both) if array.size]
        need = self._vote(max(map(self._need, arrays), default=_NOTHING), wait)
        if need == _MPI:
            super().transfer(sends, receives, wait, lambda: None)
            return
        packed = _Packed(self.device, lambda array: self._need(array) == _PACKING, sends, receives)
        if need == _PACKING:
            self._vote(_NOTHING, wait)
        self.device.call(self._queue, packed)
        packed.unpack()

    def all_gather(self, flat: Array, counts: Sequence[int], wait: Wait) -> bool:
        # NCCL's all-gather takes equal runs only.
        if len(set(counts)) > 1 or not flat.size:
            return False
        if self._vote(self._need(flat), wait) != _NOTHING:
            return False
        run, start = counts[0] * flat.itemsize, address(flat)
        arguments = start + self.comm.rank * run, start, run, self.nccl.NCCL_UINT8
        self.device.call(self.communicator.allGather, *arguments, self.device.stream().ptr)
        return True

    def _need(self, array: Array) -> int:
        if not is_gpu_array(array):
            return _MPI
        return _NOTHING if self.device.holds(array) and array.flags.c_contiguous else _PACKING

    def _vote(self, need: int, wait: Wait) -> int:
        """The greatest need of any rank."""
        self.communicator.check_async_error()
        self._ballot[0] = need
        ballot = (self._ballot, self.mpi.INT)
        wait(self.comm.Iallreduce(self.mpi.IN_PLACE, ballot, self.mpi.MAX).Test)
        return self._ballot[0]

    def _queue(self, packed: _Packed) -> None:
        stream, link = self.device.stream().ptr, self.communicator
        # As bytes, since NCCL lacks bool, 16-bit integers and complex numbers. Outside a group,
        # two ranks that both send first would block each other.
        self.nccl.groupStart()
        try:
            for post, messages in ((link.recv, packed.receives), (link.send, packed.sends)):
                for peer, array in _arrays(messages):
                    post(address(array), array.nbytes, self.nccl.NCCL_UINT8, peer, stream)
        finally:
            self.nccl.groupEnd()
