"""Runs a function for each of a rank's shards, and lets the shards of all ranks meet on the way.

A device works through its shards one after another, on one thread. Only when a shard waits at a
meeting does the next get a thread of its own, and then they take turns. Devices work side by side.
The caller's thread runs the first shard, and sends all messages.
"""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue
from typing import Any

from distkit.core.devices import workers
from distkit.core.devices.base import Device
from distkit.core.mesh import Mesh
from distkit.engine.storage.sharded import Slot
from distkit.torch.streams import Streams

_POLL_SECONDS = 0.002
_END = "its end"
_Arrival = tuple[str, Any]  # the place that a shard has reached, and what it brings


class _Dismissed(BaseException):
    """Ends a shard that waits for one which has failed. The user's `except` lets it through."""


class Crew:
    """One pass over `slots`, which are this rank's shards that have rows.

    Args:
        helping: a context for each further thread, given its device.
        poll: moves messages on. It is called only on the caller's thread.
    """

    def __init__(
        self,
        op: str,
        mesh: Mesh,
        slots: Sequence[Slot],
        streams: Streams,
        helping: Callable[[Device], Any],
        poll: Callable[[], Any],
    ) -> None:
        self.op, self.mesh, self.streams = op, mesh, streams
        self._helping, self._poll, self._count = helping, poll, len(slots)
        self._queues: dict[Device, deque[Slot]] = {}
        for slot in slots:
            self._queues.setdefault(slot.device, deque()).append(slot)
        self.is_concurrent = len(self._queues) > 1
        self._turns = {device: threading.Lock() for device in self._queues}
        self._caller = threading.get_ident()
        self._arrival = threading.Condition()
        self._arrived: dict[int, _Arrival] = {}
        self._errors: dict[int, BaseException] = {}
        self._answers: dict[int, SimpleQueue[Any]] = {slot.index: SimpleQueue() for slot in slots}
        self._joins: list[Callable[[], Any]] = []
        self._verdict: BaseException | None = None

    def run(self, work: Callable[[Slot], Any]) -> dict[int, Any]:
        """The small results of `work` on all ranks, by shard. An error is raised on every rank."""
        # Not as at the meeting which starts a thread: the user's code may have changed modes.
        self._work, self._elsewhere = work, workers.as_here(self._help)
        try:
            devices = list(self._queues)
            for device in devices[1:]:
                self._add_thread(device)
            if devices:
                self._serve(devices[0])
            if self._verdict:
                raise self._verdict
            while True:  # a rank without shards still attends every meeting
                place, reports = self._round()
                if place == _END:
                    return reports
        finally:
            self._dismiss()

    def meet(self, slot: Slot, place: str, value: Any, combine: Callable[[list[Any]], Any]) -> Any:
        """Wait for every shard to reach `place`. Returns `combine` of their values, in order."""
        with self._off_turn(slot):
            self._arrive(slot, place, value)
            if threading.get_ident() == self._caller and not self._verdict:
                self._chair(combine)
            if self._verdict or (answer := self._answers[slot.index].get()) is _Dismissed:
                raise _Dismissed
        return answer

    def poll(self) -> None:
        if threading.get_ident() == self._caller:
            self._poll()

    @contextlib.contextmanager
    def _off_turn(self, slot: Slot) -> Iterator[None]:
        with self.streams.aside(slot.index):
            if self._queues[slot.device]:
                self._add_thread(slot.device)
            self._turns[slot.device].release()
            try:
                yield
            finally:
                self._turns[slot.device].acquire()

    def _add_thread(self, device: Device) -> None:
        self._joins.append(workers.start(self._elsewhere, device, self._helping(device)))

    def _help(self, device: Device, helping: Any) -> None:
        with helping:
            self._serve(device)

    def _serve(self, device: Device) -> None:
        queue = self._queues[device]
        with self._turns[device]:
            while queue:
                self._run_shard(queue.popleft())

    def _run_shard(self, slot: Slot) -> None:
        report = None
        try:
            if not (self._errors or self._verdict):
                with self.streams.of_shard(slot.index):
                    report = self._work(slot)
        except _Dismissed:
            pass
        except BaseException as error:
            if threading.get_ident() == self._caller and not isinstance(error, Exception):
                raise
            self._errors[slot.index] = error
        self._arrive(slot, _END, report)

    def _arrive(self, slot: Slot, place: str, value: Any) -> None:
        with self._arrival:
            self._arrived[slot.index] = place, value
            self._arrival.notify()

    def _chair(self, combine: Callable[[list[Any]], Any]) -> None:
        try:
            answer = combine(list(self._round()[1].values()))
        except Exception as error:
            self._verdict = error
            return
        self._arrived.clear()
        for answers in self._answers.values():
            answers.put(answer)

    def _round(self) -> tuple[str, dict[int, Any]]:
        """Once every shard waits or has ended: where, and what each brings on all ranks."""
        while len(self._arrived) < self._count:
            self._poll()
            with self._arrival:
                self._arrival.wait_for(lambda: len(self._arrived) == self._count, _POLL_SECONDS)
        offers = self.mesh.transport.together(self._offer)
        found = sorted(item for offer in offers for item in offer.items())
        first, (expected, _) = found[0] if found else (0, (_END, None))
        for shard, (place, _) in found:
            if place != expected:
                raise RuntimeError(
                    f"{self.op}: batch norm needs every shard at the same layer, but shard "
                    f"{first} reached {expected} and shard {shard} reached {place}. "
                    "Let all samples take one path, or pass batch_norm='per_shard'."
                )
        return expected, {shard: value for shard, (_, value) in found}

    def _offer(self) -> dict[int, _Arrival]:
        if self._errors:
            raise self._errors[min(self._errors)]
        return self._arrived

    def _dismiss(self) -> None:
        self._verdict = _Dismissed()
        for answers in self._answers.values():
            answers.put(_Dismissed)
        while self._joins:
            self._joins.pop()()
        # These refer to the pass, whose memory would otherwise wait for the garbage collector.
        del self._work, self._elsewhere, self._helping, self._poll
        self._errors.clear()
