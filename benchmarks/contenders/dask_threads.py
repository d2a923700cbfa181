"""Dask's threaded scheduler, with two threads and a chunk for each."""

import dask
import dask.array as da
import numpy as np
from dask.core import flatten
from harness.cases import Case, Pieces
from harness.inputs import RATE, WINDOW

from contenders.numpy_kernels import mlp_gradients, views_of, window_means, window_means_adjoint

dask.config.set(scheduler="threads", num_workers=2)
HALO = WINDOW - 1
_BY_HAND = "has no such operation, so these are hand-written NumPy tasks"


def _halves(length):
    return (length - length // 2, length // 2)


def _chunks(shape):
    return (_halves(shape[0]), *shape[1:])


def _split(array):
    # Without name=False, Dask hashes the data.
    return da.from_array(array, _chunks(array.shape), name=False).persist()


def _pieces(x, axis=0):
    return Pieces([x.dask[key] for key in flatten(x.__dask_keys__())], axis)


def _case(build, axis=0, note=""):
    return Case(lambda: build().persist(), lambda x: [_pieces(x, axis)], note)


def _tasks(fn, *arguments):
    """`map`, on Dask's threads. Names are random, so arguments are not hashed."""
    return dask.compute(*(dask.delayed(fn, pure=False)(*args) for args in zip(*arguments)))


def normal(inputs):
    generator, shape = da.random.default_rng(0), inputs.shape
    return _case(lambda: generator.standard_normal(shape, _chunks(shape), dtype=np.float32))


def normal_out(inputs):
    blocks = np.array_split(np.empty(inputs.shape, np.float32), 2)
    generators = np.random.default_rng(0).spawn(2)

    def fill(i):
        generators[i].standard_normal(dtype=np.float32, out=blocks[i])

    return Case(lambda: _tasks(fill, range(2)), lambda _: [Pieces(blocks)], _BY_HAND)


def scatter(inputs):
    halves = np.array_split(inputs.x, 2)
    return [
        Case(lambda: _split(inputs.x), lambda x: [_pieces(x)], "`from_array`"),
        Case(lambda: _tasks(np.copy, halves), lambda blocks: [Pieces(blocks)], "a copy per task"),
    ]


def gather(inputs):
    x = _split(inputs.x)

    def run():
        whole = np.empty(x.shape, x.dtype)
        x.store(whole, lock=False)
        return whole

    return Case(run, lambda whole: [Pieces([whole], None)], "`store`, into one array for both")


def resplit(inputs):
    x = _split(inputs.x)
    return _case(lambda: x.rechunk((-1, _halves(x.shape[1]))), axis=1)


def reverse(inputs):
    x = _split(inputs.x)
    return _case(lambda: x[::-2].map_blocks(np.ascontiguousarray, meta=x._meta))


def concat(inputs):
    x = _split(inputs.x)
    note = "rechunked into two; `concatenate` alone lists four chunks and moves nothing"
    return _case(lambda: da.concatenate([x, x]).rechunk((len(x), -1)), note=note)


def _overlapped(kernel, x, chunks):
    extended = da.overlap.overlap(x, {0: (0, HALO)}, "none")
    return extended.map_blocks(kernel, chunks=(chunks,), meta=x._meta)


def _means(s):
    first, last = s.chunks[0]
    return _overlapped(window_means, s, (first, last - HALO))


def windows(inputs):
    s = _split(inputs.signal)
    return _case(lambda: _means(s), note="`np.convolve` on overlapping chunks")


def windows_backward(inputs):
    s, incoming = _split(inputs.signal), _split(inputs.incoming)
    first, last = incoming.chunks[0]

    def adjoint(block, block_id=None):
        spread = window_means_adjoint(block)
        return spread[HALO:] if block_id[0] else spread[: first + HALO]

    def run():
        gradient = _overlapped(adjoint, incoming, (first + HALO, last))
        return dask.persist(_means(s), gradient)

    note = "has no gradients, so the adjoint is hand-written"
    return Case(run, lambda outputs: list(map(_pieces, outputs)), note)


def all_reduce(inputs):
    replicas = [inputs.addend(0), inputs.addend(1)]
    halves = list(zip(*(np.array_split(replica, 2) for replica in replicas)))

    def add_up(i):
        a, b = halves[i]
        b[...] = np.add(a, b, out=a)

    return Case(lambda: _tasks(add_up, range(2)), lambda _: [Pieces(replicas, None)], _BY_HAND)


def add(inputs):
    a, b = map(_split, inputs.pair)
    return _case(lambda: a + b)


def sgd(inputs):
    samples, labels = (np.array_split(array, 2) for array in inputs.batch)
    initial, scale = inputs.parameters(), RATE / len(inputs.batch[0])
    flat = np.concatenate([array.ravel() for array in initial])
    parameters, steps = views_of(flat, initial), np.empty((2, len(flat)), np.float32)

    def backward(i):
        mlp_gradients(parameters, samples[i], labels[i], scale, views_of(steps[i], initial))

    def run():
        _tasks(backward, range(2))
        for step in steps:
            np.subtract(flat, step, out=flat)

    return Case(run, lambda _: [Pieces([array], None) for array in parameters], _BY_HAND)


def sort(inputs):
    s = _split(inputs.signal)
    return _case(
        lambda: s.rechunk(-1).map_blocks(np.sort).rechunk(s.chunks),
        note="has no sort, so this joins the chunks, sorts them in one task and cuts them again",
    )


def median(inputs):
    s = _split(inputs.signal)
    return Case(
        lambda: da.median(s, axis=0).compute(),
        lambda value: [Pieces([np.asarray(value)], None)],
        "joins the chunks",
    )


def svd(inputs):
    a = _split(inputs.tall)
    return Case(
        lambda: dask.persist(*da.linalg.svd(a)),
        lambda parts: list(map(_pieces, parts, (0, None, None))),
    )


def fftn(inputs):
    import scipy.fft

    c, transform = _split(inputs.cube), da.fft.fft_wrap(scipy.fft.fftn)
    by_columns = (-1, c.chunks[0], -1)
    return _case(
        lambda: transform(transform(c, axes=(1, 2)).rechunk(by_columns), axes=(0,)).rechunk(
            c.chunks
        ),
        note="refuses a chunked axis, so this re-chunks and back, with SciPy's transforms",
    )
