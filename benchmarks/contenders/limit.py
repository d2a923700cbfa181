"""The least that each workload asks of the hardware, done by NumPy on both ranks at once.

These compute no answer. Results are in new memory, as the contenders' are, so a library that
recycles its buffers can come in under a limit.
"""

import numpy as np
from harness.cases import Case


def _copy_of(share):
    return Case(share.copy, None, "a local copy of as many bytes as a rank's result has")


def normal(inputs):
    return Case(lambda: np.ones(inputs.local_shape, np.float32), None, "a fill of new memory")


def normal_out(inputs):
    x = np.empty(inputs.local_shape, np.float32)
    return Case(lambda: x.fill(1), None, "a fill")


def scatter(inputs):
    return _copy_of(inputs.share(inputs.x))


def gather(inputs):
    return _copy_of(inputs.x)


resplit, concat = scatter, gather


def reverse(inputs):
    return _copy_of(inputs.share(inputs.x[::-2]))


def windows(inputs):
    return _copy_of(inputs.share(inputs.signal))


def windows_backward(inputs):
    return _copy_of(np.tile(inputs.share(inputs.signal), 2))


def all_reduce(inputs):
    own, theirs = inputs.addend(0), inputs.share(inputs.addend(1))
    added, copied = np.split(own, [len(theirs)])

    def run():
        np.add(added, theirs, out=added)
        copied[...] = theirs[: len(copied)]

    return Case(run, None, "adding one half and copying the other, locally")


def add(inputs):
    a, b = map(inputs.share, inputs.pair)
    return Case(lambda: a + b, None, "NumPy's `+` on the local shards")


def sgd(inputs):
    samples, weights = inputs.share(inputs.batch[0]), inputs.parameters()[::2]
    gradients = [np.empty_like(w) for w in weights]

    def run():
        layers = [samples]
        for w in weights:
            layers.append(layers[-1] @ w)
        for i, w in enumerate(weights):
            np.matmul(layers[i].T, layers[i + 1], out=gradients[i])
            if i:
                layers[i + 1] @ w.T

    return Case(run, None, "the eight matrix products alone")


def sort(inputs):
    share = inputs.share(inputs.signal)
    return Case(lambda: np.sort(share), None, "NumPy on one share")


def median(inputs):
    share = inputs.share(inputs.signal)
    return Case(lambda: np.median(share), None, "NumPy on one share")


def svd(inputs):
    own = inputs.share(inputs.tall)
    return Case(lambda: own @ (own.T @ own), None, "two matrix products on one share")


def fftn(inputs):
    import scipy.fft

    own = inputs.share(inputs.cube)
    return Case(lambda: scipy.fft.fftn(own), None, "SciPy's `fftn` of one share")
