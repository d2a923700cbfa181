"""GPU devices. Work goes to each GPU's current stream, and the host does not wait for it."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distkit.core.devices import gpus
from distkit.core.devices.arrays import is_gpu_array
from distkit.core.devices.base import Array, Copy, Device, GpuArray, Task
from distkit.core.devices.namespace import namespace

# Host data goes up through pinned buffers of this size, so that filling one overlaps the journey
# of the last. The host waits only if it is this many bytes ahead of a GPU.
UPLOAD_BYTES = 1 << 23
_UPLOADS_AHEAD = 8 * UPLOAD_BYTES


class _Uploads:
    """The pinned buffers that one GPU may still be reading, each with the event that frees it."""

    def __init__(self) -> None:
        self.queue: deque[tuple[Any, np.ndarray]] = deque()
        self.nbytes = 0

    def add(self, finished: Any, buffer: np.ndarray) -> None:
        while self.queue and self.queue[0][0].done:
            self.nbytes -= self.queue.popleft()[1].nbytes
        while self.nbytes > _UPLOADS_AHEAD:
            self.queue[0][0].synchronize()
            self.nbytes -= self.queue.popleft()[1].nbytes
        self.queue.append((finished, buffer))
        self.nbytes += buffer.nbytes


# By GPU and not by device object, which may be gone before its uploads have arrived.
_uploads: defaultdict[int, _Uploads] = defaultdict(_Uploads)


class Gpu(Device):
    kind = "cuda"

    def __init__(self, index: int) -> None:
        self.index = index
        self.xp = namespace()
        self._cupy = gpus.load_cupy()
        self._runtime = self._cupy.cuda.runtime

    def __str__(self) -> str:
        return f"cuda:{self.index}"

    def activate(self) -> None:
        # Else every call would end by returning to GPU 0, which opens a context there.
        self._runtime.setDevice(self.index)

    def call(self, fn: Callable[..., Any], *args: Any) -> Any:
        before = self._runtime.getDevice()
        if before == self.index:
            return fn(*args)
        self._runtime.setDevice(self.index)
        try:
            return fn(*args)
        finally:
            self._runtime.setDevice(before)

    def run(self, fn: Callable[..., Any], tasks: Sequence[Task], heavy: bool) -> list[Any]:
        # Calls only queue their work, so one thread keeps every GPU busy.
        return [device.call(fn, *args) for device, args in tasks]

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        return self.call(self._cupy.empty, shape, dtype)

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        return self.call(self._cupy.zeros, shape, dtype)

    def holds(self, array: GpuArray) -> bool:
        return is_gpu_array(array) and array.data.device_id == self.index

    def put(self, array: Array) -> Array:
        return array if self.holds(array) else self.clone(array, array.dtype.newbyteorder("="))

    def copy(self, target: Array, source: Array) -> None:
        if not target.size:
            return
        if self.holds(source):
            self.call(target.__setitem__, ..., source)
        elif is_gpu_array(source):
            _copy_between([(self, target, source)])
        else:
            self.call(self._upload, target, np.asarray(source))

    def copy_all(self, copies: Sequence[tuple[Any, GpuArray, GpuArray]], heavy: bool) -> None:
        near: list[Copy] = []
        far: list[Any] = []
        for device, target, source in copies:
            crosses = is_gpu_array(source) and source.data.device_id != target.data.device_id
            (far if crosses and target.size else near).append((device, target, source))
        # These first, so that no GPU waits for another's local copies.
        _copy_between(far)
        super().copy_all(near, heavy)

    def stream(self) -> Any:
        """This GPU's current stream. Use it only in `call`: all default streams are one object."""
        return self._cupy.cuda.get_current_stream(self.index)

    def synchronize(self) -> None:
        self.call(self.stream().synchronize)

    def record(self) -> Any:
        """An event that happens once the work queued so far is done."""
        return self.call(lambda: self.stream().record(self._cupy.cuda.Event(disable_timing=True)))

    def wait_for(self, event: Any) -> None:
        """Have the GPU, not the host, wait for `event`."""
        self.call(self.stream().wait_event, event)

    def _upload(self, target: GpuArray, source: np.ndarray) -> None:
        if source.shape != target.shape or not target.flags.c_contiguous:
            target[...] = self.clone(source, target.dtype)
        elif target.nbytes <= UPLOAD_BYTES:
            # NumPy does the packing and the cast, and the caller may change `source` at once.
            staged = gpus.pinned_empty(target.shape, target.dtype)
            staged[...] = source
            target.set(staged)
            _uploads[self.index].add(self.record(), staged)
        elif rows := UPLOAD_BYTES // (target.nbytes // len(target)):
            for start in range(0, len(target), rows):
                self._upload(target[start : start + rows], source[start : start + rows])
        else:
            for row in range(len(target)):
                self._upload(target[row], source[row])


def gpu_of(array: GpuArray) -> Gpu:
    """The device that holds a CuPy array."""
    return Gpu(array.data.device_id)


def _copy_between(copies: Sequence[tuple[Gpu, GpuArray, GpuArray]]) -> None:
    """Peer copies. Each step is queued for all of them before the next, so that they overlap."""
    owners = {source.data.device_id: gpu_of(source) for _, _, source in copies}
    packed: list[GpuArray] = [
        source if source.flags.c_contiguous else owners[source.data.device_id].clone(source)
        for _, _, source in copies
    ]
    ready = {index: owner.record() for index, owner in owners.items()}
    readers: dict[tuple[int, int], Gpu] = {}
    try:
        for (device, target, _), source in zip(copies, packed):
            if (device.index, source.data.device_id) not in readers:
                readers[device.index, source.data.device_id] = device
                device.wait_for(ready[source.data.device_id])
            device.call(_fetch, device, target, source)
    finally:
        # A source's memory must be neither written nor reused until it has been read.
        finished = {device.index: device.record() for device in readers.values()}
        for reader, owner in readers:
            owners[owner].wait_for(finished[reader])


def _fetch(device: Gpu, target: GpuArray, source: GpuArray) -> None:
    fits = target.flags.c_contiguous and target.dtype == source.dtype and target.size == source.size
    landing: GpuArray = target if fits else device.empty(source.shape, source.dtype)
    landing.data.copy_from_device_async(source.data, source.nbytes)
    if not fits:
        target[...] = landing
