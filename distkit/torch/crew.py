"""Runs a function for each of a rank's shards, and lets the shards of all ranks meet on the way.

A device works through its shards one after another, on one thread. Only when a shard waits at a
meeting does the next get a thread of its own, and then they take turns. Devices work side by side.
The caller's thread runs the first shard, and sends all messages.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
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
        poll: moves messages on, and returns whether all have arrived. Only the caller's thread
            calls it.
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
        # The shards that have their answer, and wait for their device. One is woken at a time.
        self._ready: dict[Device, deque[int]] = {device: deque() for device in self._queues}
        self._slots = slots
        self._answer: Any = None
        self._has_met = False  # whether the other ranks' next call is `confer`
        self._nap = _POLL_SECONDS if mesh.transport.uses_network else None
        self._caller = threading.get_ident()
        self._arrival = threading.Condition()
        self._arrived: dict[int, _Arrival] = {}
        self._errors: dict[int, BaseException] = {}
        self._turns: dict[int, SimpleQueue[None]] = {slot.index: SimpleQueue() for slot in slots}
        self._joins: list[Callable[[], Any]] = []
        self._verdict: BaseException | None = None

    def run(self, work: Callable[[Slot], Any]) -> dict[int, Any]:
        """The small results of `work` on all ranks, by shard. An error is raised on every rank."""
        # Not as at the meeting which starts a thread: the user's code may have changed modes.
        self._work, self._elsewhere = work, workers.as_here(self._help)
        try:
            with self.mesh.transport.while_waiting(self._poll):
                return self._lead()
        finally:
            self._dismiss()
            if self._has_met:  # this rank is leaving early, which only a check can tell the others
                self.mesh.transport.confer(None)

    def _lead(self) -> dict[int, Any]:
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

    def meet(self, slot: Slot, place: str, value: Any, combine: Callable[[list[Any]], Any]) -> Any:
        """Wait for every shard to reach `place`. Returns `combine` of their values, in order."""
        if self._verdict:
            raise _Dismissed
        with self.streams.aside(slot.index):
            self._pass_turn(slot.device)
            self._arrive(slot, place, value)
            if threading.get_ident() == self._caller:
                self._chair(slot, combine)
            else:
                self._turns[slot.index].get()
        if self._verdict:
            raise _Dismissed
        return self._answer

    def poll(self) -> None:
        if threading.get_ident() == self._caller:
            self._poll()

    def _pass_turn(self, device: Device) -> None:
        if self._ready[device]:
            self._turns[self._ready[device].popleft()].put(None)
        elif self._queues[device]:
            self._add_thread(device)

    def _add_thread(self, device: Device) -> None:
        self._joins.append(workers.start(self._elsewhere, device, self._helping(device)))

    def _help(self, device: Device, helping: Any) -> None:
        with helping:
            self._serve(device)

    def _serve(self, device: Device) -> None:
        queue = self._queues[device]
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
        if self._ready[slot.device]:
            self._pass_turn(slot.device)
        self._arrive(slot, _END, report)

    def _arrive(self, slot: Slot, place: str, value: Any) -> None:
        with self._arrival:
            self._arrived[slot.index] = place, value
            if len(self._arrived) == self._count:
                self._arrival.notify()

    def _chair(self, own: Slot, combine: Callable[[list[Any]], Any]) -> None:
        try:
            self._answer = combine(list(self._round()[1].values()))
        except Exception as error:
            self._verdict = error
            return
        self._arrived.clear()
        for slot in self._slots:
            if slot is not own:
                self._ready[slot.device].append(slot.index)
        for device in self._ready.keys() - {own.device}:
            self._pass_turn(device)

    def _round(self) -> tuple[str, dict[int, Any]]:
        """Once every shard waits or has ended: where, and what each brings on all ranks."""
        while len(self._arrived) < self._count:
            self._poll()
            with self._arrival:
                self._arrival.wait_for(lambda: len(self._arrived) == self._count, self._nap)
        found = sorted(item for offer in self._offers() for item in offer.items())
        first, (expected, _) = found[0] if found else (0, (_END, None))
        for shard, (place, _) in found:
            if place != expected:
                raise RuntimeError(
                    f"{self.op}: batch norm needs every shard at the same layer, but shard "
                    f"{first} reached {expected} and shard {shard} reached {place}. "
                    "Let all samples take one path, or pass batch_norm='per_shard'."
                )
        self._has_met = expected != _END
        return expected, {shard: value for shard, (_, value) in found}

    def _offers(self) -> list[dict[int, _Arrival]]:
        """The first round has the agreement check, and so has one with an error or the reports."""
        transport, offers = self.mesh.transport, None
        if self._has_met:
            self._has_met = False
            has_ended = any(place == _END for place, _ in self._arrived.values())
            offers = transport.confer(None if has_ended else self._arrived)
        return offers or transport.together(self._offer)

    def _offer(self) -> dict[int, _Arrival]:
        if self._errors:
            raise self._errors[min(self._errors)]
        return self._arrived

    def _dismiss(self) -> None:
        self._verdict = _Dismissed()
        for turn in self._turns.values():
            turn.put(None)
        while self._joins:
            self._joins.pop()()
        # These refer to the pass, whose memory would otherwise wait for the garbage collector.
        del self._work, self._elsewhere, self._helping, self._poll
        self._errors.clear()
