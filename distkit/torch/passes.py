"""One pass of the model over a batch's shards: what forward, backward and `collect` share."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from distkit.core.devices.base import Device
from distkit.core.devices.foreign import torch_single_threaded
from distkit.core.layout.layouts import Layout
from distkit.core.mesh import Mesh
from distkit.engine.storage.sharded import Slot, slots
from distkit.torch.buffers import Buffers, Changes
from distkit.torch.calls import Calls, leave_shard
from distkit.torch.comparing import Weights, version
from distkit.torch.compiling import uncompiled
from distkit.torch.crew import Crew
from distkit.torch.gradients import Catch, Gradients
from distkit.torch.origins import Origins
from distkit.torch.replicas import Replicas, copies_on
from distkit.torch.streams import Streams
from distkit.training.shards import within_shard


class Model:
    """The user's module and options, and what is remembered from call to call."""

    def __init__(
        self, module: Any, pools_norms: bool, buffer_rules: Mapping[str, str], trusts_noise: bool
    ) -> None:
        self.trusts_noise = trusts_noise
        self.module, self.pools_norms, self.buffer_rules = module, pools_norms, buffer_rules
        self.weights = Weights()
        # For each way of calling: how often it was used, and what its last trial found.
        self.uses: Counter[Any] = Counter()
        self.findings: dict[Any, Any] = {}


class _Report(NamedTuple):
    result: Any
    changes: Changes
    has_drawn: bool


def pin_threads(mesh: Mesh) -> None:
    if mesh.is_pinned and torch.get_num_threads() > 1:
        torch.set_num_threads(1)


class Pass:
    """The model as it is now, and the shards of `layout` that it will run on."""

    def __init__(self, op: str, model: Model, mesh: Mesh, layout: Layout) -> None:
        pin_threads(mesh)
        self.op, self.model, self.mesh = op, model, mesh
        self.counts = tuple(layout.spans.counts)
        self.rows = {shard: count for shard, count in enumerate(self.counts) if count}
        self.slots = [slot for slot in slots(mesh, layout) if slot.index in self.rows]
        self.is_one_shard = len(self.rows) == 1
        self.is_alone = self.is_one_shard and mesh.num_ranks == 1
        held = (mesh.placement.shards_of(rank, len(self.counts)) for rank in range(mesh.num_ranks))
        self.has_idle_ranks = any(self.rows.keys().isdisjoint(shards) for shards in held)
        self.modules = dict(model.module.named_modules())
        self.parameters = dict(model.module.named_parameters())
        self.trained = {name: p for name, p in self.parameters.items() if p.requires_grad}
        self.buffers = Buffers(op, self.modules, model.buffer_rules)
        self.device = next(iter(self.parameters.values()), torch.empty(0)).device
        self._place_replicas()
        self.keeps_buffers, self.is_concurrent, self.has_drawn = True, False, False
        self.origins: Origins | None = None
        self._crew: Any = None
        self._new_buffers: dict[str, Any] = {}

    def _place_replicas(self) -> None:
        """On a mesh of several GPUs, each but the model's own gets a copy."""
        first = self.slots[0].device if self.slots else None
        is_spread = self.device.type == "cuda" and str(first) == str(self.device)
        self._devices = {
            device: torch.device(str(device)) if is_spread else self.device
            for device in {slot.device for slot in self.slots}
        }
        others = set(self._devices.values()) - {self.device}
        self._copies = {device: copies_on(device, self.model.module) for device in others}
        self.leaves = list(self.trained.items())
        self.names = {id(p): name for name, p in self.parameters.items()}
        for copies in self._copies.values():
            self.leaves += [(name, copies[id(p)]) for name, p in self.trained.items()]
            self.names |= {id(copies[id(p)]): name for name, p in self.parameters.items()}

    def device_of(self, slot: Slot) -> torch.device:
        return self._devices[slot.device]

    def has_meetings(self) -> bool:
        """Whether shards are likely to meet at batch norms. Every rank finds the same."""
        norms = (m for m in self.modules.values() if isinstance(m, _BatchNorm))
        return self.model.pools_norms and any(module.training for module in norms)

    def modes(self) -> bytes:
        return bytes(module.training for module in self.modules.values())

    def compare_weights(self) -> None:
        self.model.weights.compare(self.op, self.mesh, self.parameters | self.buffers.state())

    def run(
        self,
        work: Callable[[Slot, Calls], Any],
        draw: tuple[int, ...],
        poll: Callable[[], Any] = lambda: True,
    ) -> dict[int, Any]:
        """Collective: the small results of `work` for the shards of all ranks that have rows.

        `work` enters the mode that it is given around the user's code.
        """
        streams = Streams(draw, {slot.index: self.device_of(slot) for slot in self.slots})
        versions = [version(p) for p in self.parameters.values()]
        replicas = Replicas(list(self.modules.values()))
        with streams, replicas, self._thread_limit(), uncompiled():
            helping = functools.partial(self._helping, replicas)
            self._crew = Crew(self.op, self.mesh, self.slots, streams, helping, poll)
            self.is_concurrent = self._crew.is_concurrent
            self.origins = Origins() if len(self.slots) > 1 else None
            try:
                reports = self._crew.run(functools.partial(self._shard, work, versions))
            finally:
                self._crew, self.origins, self.is_concurrent = None, None, False
        self.has_drawn = any(report.has_drawn for report in reports.values())
        changes = {shard: report.changes for shard, report in reports.items()}
        self._new_buffers = self.buffers.combined(changes, self.counts)
        return {shard: report.result for shard, report in reports.items()}

    def commit(self) -> None:
        """Give the model the buffers that the last run led to."""
        self.buffers.write(self._new_buffers)

    def _thread_limit(self) -> Any:
        """Several devices are the threads."""
        return torch_single_threaded() if len(self.mesh.devices) > 1 else contextlib.nullcontext()

    def _helping(self, replicas: Replicas, device: Device) -> Any:
        replica = replicas.for_a_thread(self._copies.get(self._devices[device], {}))
        return _with_threads(torch.get_num_threads(), replica)

    def _shard(self, work: Callable[..., Any], versions: list[int], slot: Slot) -> _Report:
        streams = self._crew.streams
        start = streams.mark(slot.index)
        with self.entered(slot, self.device_of(slot)), self.buffers.lent() as buffers:
            calls = Calls(self, slot, buffers)
            result = work(slot, calls)
            self.refuse_writes(calls, versions)
            changes = buffers.changes() if self.keeps_buffers else {}
        return _Report(result, changes, streams.mark(slot.index) != start)

    @contextlib.contextmanager
    def entered(self, slot: Slot, device: torch.device) -> Iterator[None]:
        """The settings under which the user's code runs."""
        # Autocast's cache would join the graphs of different shards.
        caches = torch.is_autocast_cache_enabled()
        torch.set_autocast_cache_enabled(False)
        current = torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()
        try:
            # A backward pass waits at meetings, so it must not run on a GPU's shared thread.
            with (
                within_shard(self.op, slot),
                current,
                torch.autograd.set_multithreading_enabled(False),
            ):
                yield
        finally:
            torch.set_autocast_cache_enabled(caches)
            leave_shard()

    def refuse_writes(self, calls: Calls, versions: Sequence[int]) -> None:
        if self.is_alone:
            return
        if self.keeps_buffers:
            calls.buffers.refuse_shared_writes()
        pairs = zip(self.parameters.items(), versions)
        written = [name for (name, p), seen in pairs if version(p) != seen]
        if written := written + calls.written_parameters():
            raise RuntimeError(
                f"{self.op}: the forward pass changes the parameter {written[0]}, which all shards "
                "share. Change it in the loop, before the call or from the outputs of parallel(x)."
            )

    def meeting_of(self, slot: Slot) -> Any:
        return self._crew and functools.partial(self._crew.meet, slot)

    def aside(self, slot: Slot) -> Any:
        """A block that draws nothing, during which other devices may run."""
        return self._crew.streams.aside(slot.index)

    def catching(self, gradients: Gradients, slot: Slot) -> Any:
        return gradients.of_shard(slot.index, self._crew.poll)

    def backward(
        self, calls: Calls, catch: Catch, roots: Any, grads: Any, keeps_graph: bool = False
    ) -> None:
        """One shard's backward pass."""
        catch.may_repeat = calls.runs_python or bool(catch.used)
        context = calls if calls.runs_python else self.aside(calls.slot)
        with torch.autocast(self.device.type, enabled=False), context:
            torch.autograd.backward(roots, grads, keeps_graph)


@contextlib.contextmanager
def _with_threads(count: int, replica: Any) -> Iterator[None]:
    # PyTorch keeps a count of threads for each thread that has called it.
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)
    with replica:
        yield
