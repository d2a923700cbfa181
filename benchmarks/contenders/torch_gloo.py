"""PyTorch's distributed side on gloo, over loopback: DTensor, DDP and `all_reduce`."""

import atexit
import os
import tempfile

import torch
import torch.distributed as dist
from harness.cases import Case, Pieces, objection, unless_refused
from harness.inputs import RATE, WINDOW
from torch.distributed import tensor as dt
from torch.distributed.device_mesh import init_device_mesh

from contenders.by_hand import comm
from contenders.torch_local import mlp, read_mlp, tensors_of

os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
_folder = tempfile.TemporaryDirectory()
_store = dist.FileStore(os.path.join(comm.bcast(_folder.name), "store"), comm.size)
dist.init_process_group("gloo", store=_store, rank=comm.rank, world_size=comm.size)
atexit.register(dist.destroy_process_group)
MESH = init_device_mesh("cpu", (comm.size,))
ROWS = [dt.Shard(0)]


def _pieces(x):
    return Pieces([x.to_local().detach().numpy()], getattr(x.placements[0], "dim", None))


def _case(run, note=""):
    return Case(run, lambda x: [_pieces(x)], note)


def _split(array):
    return dt.distribute_tensor(torch.from_numpy(array), MESH, ROWS, src_data_rank=None)


def _by_rows(x):
    """DTensor answers some ops with a replicated tensor; taking the own rows moves no data."""
    return x.redistribute(placements=ROWS)


def normal(inputs):
    # DTensor's own `randn` fails on a mesh of CPUs.
    return _case(lambda: dt.empty(inputs.shape, device_mesh=MESH, placements=ROWS).normal_())


def normal_out(inputs):
    return _case(dt.empty(inputs.shape, device_mesh=MESH, placements=ROWS).normal_)


def scatter(inputs):
    whole = torch.from_numpy(inputs.x) if comm.rank == 0 else torch.empty(inputs.shape)
    return _case(lambda: dt.distribute_tensor(whole, MESH, ROWS))


def gather(inputs):
    x = _split(inputs.x)
    return _case(lambda: x.redistribute(placements=[dt.Replicate()]))


def resplit(inputs):
    x = _split(inputs.x)
    return _case(lambda: x.redistribute(placements=[dt.Shard(1)]))


def reverse(inputs):
    x = _split(inputs.x)
    if reason := objection(lambda: x[::-2]):
        note = f"`flip`, then `[::2]`, after {reason}"
        return unless_refused(_case(lambda: _by_rows(x.flip(0)[::2]), note))
    return _case(lambda: _by_rows(x[::-2]))


def concat(inputs):
    x = _split(inputs.x)
    return _case(lambda: _by_rows(torch.cat([x, x])))


def windows(inputs):
    s = _split(inputs.signal)
    return unless_refused(_case(lambda: _by_rows(s.unfold(0, WINDOW, 1).mean(1))))


def windows_backward(inputs):
    s, incoming = _split(inputs.signal).requires_grad_(), _split(inputs.incoming)

    def run():
        means = _by_rows(s.unfold(0, WINDOW, 1).mean(1))
        return means, _by_rows(*torch.autograd.grad(means, s, incoming))

    return unless_refused(Case(run, lambda outputs: list(map(_pieces, outputs))))


def all_reduce(inputs):
    own = torch.from_numpy(inputs.addend(comm.rank))
    return Case(lambda: dist.all_reduce(own), lambda _: [Pieces([own.numpy()], None)], "gloo's")


def add(inputs):
    a, b = map(_split, inputs.pair)
    return _case(lambda: a + b)


def sgd(inputs):
    return [_ddp(inputs, set_to_none) for set_to_none in (True, False)]


def _ddp(inputs, set_to_none):
    samples, labels = tensors_of(inputs)
    model = torch.nn.parallel.DistributedDataParallel(mlp(inputs), gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(model.parameters(), RATE)

    def run():
        optimizer.zero_grad(set_to_none)
        torch.nn.functional.cross_entropy(model(samples), labels).backward()
        optimizer.step()

    note = f"DDP, with `gradient_as_bucket_view` and `{set_to_none=}`"
    return Case(run, lambda _: read_mlp(model), note)
