from cupy import _machine
from cupy._machine import Violation
from cupy.cuda import memory, runtime  # noqa: F401
from cupy.cuda.memory import ManagedMemory, Memory, MemoryAsync, MemoryPointer  # noqa: F401


class Device:
    def __init__(self, device=None):
        self.id = runtime.getDevice() if device is None else device

    def __enter__(self):
        self._before = runtime.getDevice()
        runtime.setDevice(self.id)
        return self

    def __exit__(self, *args):
        runtime.setDevice(self._before)

    def synchronize(self):
        with self:
            get_current_stream().synchronize()


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._device, self._clock, self._asked = runtime.getDevice(), {}, False

    @property
    def done(self):
        """Never at the first time of asking, so that nothing can count on a quick GPU."""
        if not self._asked:
            self._asked = True
            return False
        _machine.host_learns(self._clock)
        return True

    def synchronize(self):
        _machine.host_waits(self._clock)


_streams = {}


class Stream:
    """The null stream is one object, which stands for that of whichever device is current."""

    def __init__(self, null=False, non_blocking=False):
        self.lane = None if null else _machine.Lane(runtime.getDevice())
        self.ptr = len(_streams)
        _streams[self.ptr] = self

    def _lane(self):
        _machine.contexts.add(runtime.getDevice())
        if self.lane and self.lane.device != runtime.getDevice():
            raise RuntimeError("This stream was not created on the current device")
        return self.lane or _machine.default_lanes[runtime.getDevice()]

    def __enter__(self):
        self._before = _machine.thread.streams.get(self._lane().device)
        _machine.thread.streams[self.lane.device] = self
        return self

    def __exit__(self, *args):
        _machine.thread.streams[self.lane.device] = self._before

    def synchronize(self):
        _machine.host_waits(self._lane().clock)

    def record(self, event=None):
        event, lane = event or Event(), self._lane()
        if event._device != lane.device:
            raise Violation("an event is recorded on a stream of another device")
        event._clock = dict(lane.clock)
        return event

    def wait_event(self, event):
        _machine.join(self._lane().clock, event._clock)


Stream.null = Stream(null=True)


def get_current_stream(device_id=-1):
    device = runtime.getDevice() if device_id == -1 else device_id
    return _machine.thread.streams.get(device) or Stream.null
