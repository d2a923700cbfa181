"""distkit, with the default checks on.

Every `run` ends by asking for the result's shards, so that no work can be put off past the timing.
"""

import numpy as np
from harness.cases import Case, Pieces
from harness.inputs import RATE, WINDOW

import distkit as dk


def _case(compute, axis=0):
    return Case(lambda: compute().local_shards, lambda shards: [Pieces(shards, axis)])


def normal(inputs):
    return _case(lambda: dk.normal(shape=inputs.shape, dtype=np.float32, split=0))


def normal_out(inputs):
    x = dk.empty(inputs.shape, dtype=np.float32, split=0)
    return _case(lambda: dk.normal(out=x))


def scatter(inputs):
    whole = inputs.x if inputs.comm.rank == 0 else None
    return _case(lambda: dk.split_data(whole, root=0))


def gather(inputs):
    x = dk.split_data(inputs.x)
    return _case(lambda: dk.gather(x), axis=None)


def resplit(inputs):
    x = dk.split_data(inputs.x)
    return _case(lambda: dk.split_data(x, batch_axis=1), axis=1)


def reverse(inputs):
    x = dk.split_data(inputs.x)
    return _case(lambda: x[::-2])


def concat(inputs):
    x = dk.split_data(inputs.x)
    return _case(lambda: dk.concat([x, x]))


def windows(inputs):
    s = dk.split_data(inputs.signal)
    return _case(lambda: dk.unfold(s, 0, WINDOW).mean(axis=1))


def windows_backward(inputs):
    s = dk.split_data(inputs.signal).requires_grad_()
    incoming = dk.split_data(inputs.incoming, counts=dk.unfold(s, 0, WINDOW).counts)

    def run():
        means = dk.unfold(s, 0, WINDOW).mean(axis=1)
        means.backward(incoming)
        gradient, s.grad = s.grad, None
        return means.local_shards, gradient.local_shards

    return Case(run, lambda outputs: [Pieces(shards) for shards in outputs])


def all_reduce(inputs):
    own = inputs.addend(inputs.comm.rank)
    return Case(lambda: dk.all_reduce([own]), lambda _: [Pieces([own], None)])


def add(inputs):
    a, b = map(dk.split_data, inputs.pair)
    # Making `local_shards`' read-only views would be a noticeable part of so short a time.
    return Case(lambda: (a + b)._data.blocks, lambda shards: [Pieces(shards)])


def sgd(inputs):
    samples, labels = map(dk.split_data, inputs.batch)
    parameters = [dk.tensor(array, requires_grad=True) for array in inputs.parameters()]
    w1, b1, w2, b2, w3, b3 = parameters

    def run():
        hidden = dk.maximum(samples @ w1 + b1, 0)
        logits = dk.maximum(hidden @ w2 + b2, 0) @ w3 + b3
        (dk.logsumexp(logits, axis=1) - (logits * labels).sum(axis=1)).mean().backward()
        with dk.no_grad():
            for parameter in parameters:
                parameter -= RATE * parameter.grad
                parameter.grad = None
        return [parameter.local_shards for parameter in parameters]

    return Case(run, lambda outputs: [Pieces(shards, None) for shards in outputs])


def sort(inputs):
    s = dk.split_data(inputs.signal)
    return _case(lambda: dk.sort(s))


def median(inputs):
    s = dk.split_data(inputs.signal)
    return _case(lambda: dk.median(s), axis=None)


def svd(inputs):
    a = dk.split_data(inputs.tall)
    return Case(
        lambda: [part.local_shards for part in dk.linalg.svd(a, full_matrices=False)],
        lambda parts: list(map(Pieces, parts, (0, None, None))),
    )


def fftn(inputs):
    c = dk.split_data(inputs.cube)
    return _case(lambda: dk.fft.fftn(c))
