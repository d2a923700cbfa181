"""Heat's distributed arrays, on MPI."""

import heat as ht
import torch
from harness.cases import Case, Pieces, Refusal, objection
from harness.inputs import RATE, WINDOW

from contenders.torch_local import mlp, read_mlp, tensors_of


def _case(run, note=""):
    return Case(run, lambda x: [Pieces([x.larray.numpy()], x.split)], note)


def _split(array):
    return ht.array(array, split=0)


def normal(inputs):
    return _case(lambda: ht.random.randn(*inputs.shape, split=0))


def normal_out(inputs):
    raise Refusal(objection(lambda: ht.random.normal(out=ht.empty(2))))


def scatter(inputs):
    own = torch.from_numpy(inputs.x if inputs.comm.rank == 0 else inputs.x[:0])
    return _case(
        lambda: ht.balance(ht.array(own, is_split=0, copy=False)),
        "has no scatter, so this balances an array that lies on rank 0",
    )


def gather(inputs):
    x = _split(inputs.x)
    return _case(lambda: ht.resplit(x, None))


def resplit(inputs):
    x = _split(inputs.x)
    return _case(lambda: ht.resplit(x, 1))


def reverse(inputs):
    x = _split(inputs.x)
    if reason := objection(lambda: x[::-2]):
        return _case(lambda: ht.flip(x, 0)[::2], f"`flip`, then `[::2]`, after {reason}")
    return _case(lambda: x[::-2])


def concat(inputs):
    x = _split(inputs.x)
    return _case(lambda: ht.concatenate([x, x]))


def windows(inputs):
    s = _split(inputs.signal)
    return _case(lambda: ht.unfold(s, 0, WINDOW).mean(axis=1))


def windows_backward(inputs):
    raise Refusal(objection(lambda: _split(inputs.signal).sum().backward()))


def add(inputs):
    a, b = map(_split, inputs.pair)
    return _case(lambda: a + b)


def sgd(inputs):
    samples, labels = tensors_of(inputs)
    model = mlp(inputs)
    initial = {name: value.clone() for name, value in model.state_dict().items()}
    optimizer = ht.optim.DataParallelOptimizer(torch.optim.SGD(model.parameters(), RATE), True)
    parallel = ht.nn.DataParallel(model, ht.MPI_WORLD, optimizer, blocking_parameter_updates=True)
    # DataParallel draws new weights.
    model.load_state_dict(initial)

    def run():
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(parallel(samples), labels).backward()
        optimizer.step()

    return Case(run, lambda _: read_mlp(model), "`nn.DataParallel`")


def sort(inputs):
    s = _split(inputs.signal)
    # With the default axis, -1, Heat 1.8 sorts each shard by itself.
    return _case(lambda: ht.sort(s, axis=0)[0], "works out the indices too")


def median(inputs):
    s = _split(inputs.signal)
    return _case(lambda: ht.median(s))


def svd(inputs):
    a = _split(inputs.tall)
    return Case(
        lambda: ht.linalg.svd(a, full_matrices=False),
        lambda parts: [Pieces([part.larray.numpy()], part.split) for part in parts],
    )


def fftn(inputs):
    c = _split(inputs.cube)
    return _case(lambda: ht.fft.fftn(c))
