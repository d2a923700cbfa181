"""NumPy and mpi4py, written for just these workloads and for two ranks."""

import numpy as np
from harness.cases import Case, Pieces
from harness.inputs import RATE, WINDOW
from mpi4py import MPI

from contenders.numpy_kernels import mlp_gradients, views_of, window_means, window_means_adjoint

comm = MPI.COMM_WORLD
FIRST, OTHER = comm.rank == 0, 1 - comm.rank
HALO = WINDOW - 1
CHUNK_BYTES = 1 << 20


def _case(run, axis=0, note=""):
    return Case(run, lambda block: [Pieces([block], axis)], note)


def _empty(*shape):
    return np.empty(shape, np.float32)


def _swap(outgoing, incoming):
    comm.Sendrecv(np.ascontiguousarray(outgoing), OTHER, recvbuf=incoming, source=OTHER)


def _swap_in_chunks(outgoing, incoming):
    """Packs a few rows at a time, so that they are sent from the cache."""
    rows = max(1, CHUNK_BYTES // outgoing[0].nbytes)
    for start in range(0, max(len(outgoing), len(incoming)), rows):
        _swap(outgoing[start : start + rows], incoming[start : start + rows])


def _swapping(run, axis=0):
    return [
        _case(lambda: run(_swap), axis, "one `Sendrecv`"),
        _case(lambda: run(_swap_in_chunks), axis, "`Sendrecv` in chunks of 1 MiB"),
    ]


def _elements(inputs):
    return [count * inputs.shape[1] for count in inputs.counts(inputs.shape[0])]


def normal(inputs):
    generator = np.random.default_rng(comm.rank)
    return _case(lambda: generator.standard_normal(inputs.local_shape, np.float32))


def normal_out(inputs):
    generator, x = np.random.default_rng(comm.rank), _empty(*inputs.local_shape)
    return _case(lambda: generator.standard_normal(dtype=np.float32, out=x))


def scatter(inputs):
    whole, shape = [inputs.x, _elements(inputs)] if FIRST else None, inputs.local_shape

    def run():
        own = _empty(*shape)
        comm.Scatterv(whole, own)
        return own

    def by_messages():
        own = _empty(*shape)
        if FIRST:
            sending = comm.Isend(inputs.x[len(own) :], OTHER)
            own[...] = inputs.x[: len(own)]
            sending.Wait()
        else:
            comm.Recv(own, OTHER)
        return own

    return [
        _case(run, note="a bare `Scatterv`"),
        _case(by_messages, note="`Isend`, while the root copies its own rows"),
    ]


def gather(inputs):
    own, counts = inputs.share(inputs.x), _elements(inputs)

    def run():
        whole = _empty(*inputs.shape)
        comm.Allgatherv(own, [whole, counts])
        return whole

    def in_place():
        whole = _empty(*inputs.shape)
        np.split(whole, [counts[0] // inputs.shape[1]])[comm.rank][...] = own
        comm.Allgatherv(MPI.IN_PLACE, [whole, counts])
        return whole

    return [
        _case(run, None, "a bare `Allgatherv`"),
        _case(in_place, None, "`Allgatherv`, in place"),
        *_swapping(_assembling(inputs), None),
    ]


def _assembling(inputs):
    own, cut = inputs.share(inputs.x), inputs.counts(inputs.shape[0])[0]

    def run(swap):
        whole = _empty(*inputs.shape)
        rows = np.split(whole, [cut])
        rows[comm.rank][...] = own
        swap(own, rows[OTHER])
        return whole

    return run


def resplit(inputs):
    columns, cut = np.hsplit(inputs.share(inputs.x), 2), inputs.counts(inputs.shape[0])[0]

    def run(swap):
        result = _empty(inputs.shape[0], inputs.shape[1] // 2)
        rows = np.split(result, [cut])
        rows[comm.rank][...] = columns[comm.rank]
        swap(columns[OTHER], rows[OTHER])
        return result

    return _swapping(run, axis=1)


def reverse(inputs):
    """The ranks swap their rows, which leaves the result balanced to within a row."""
    own, counts = inputs.share(inputs.x), inputs.counts(inputs.shape[0])
    taken = [slice(-1 - counts[1] % 2, None, -2), slice(None, None, -2)]
    length = len(range(counts[OTHER])[taken[OTHER]])

    def run(swap):
        result = _empty(length, inputs.shape[1])
        swap(own[taken[comm.rank]], result)
        return result

    return _swapping(run)


def concat(inputs):
    """On two ranks, each one's half of `[X, X]` is the whole of `X`."""
    return _swapping(_assembling(inputs))


def with_room_for_halo(inputs):
    own = inputs.share(inputs.signal)
    return np.pad(own, (0, HALO)) if FIRST else own


def fetch_halo(extended):
    if FIRST:
        comm.Recv(extended[-HALO:], OTHER)
    else:
        comm.Send(extended[:HALO], OTHER)
    return extended


def return_halo(gradient):
    if FIRST:
        comm.Send(gradient[-HALO:], OTHER)
        return gradient[:-HALO]
    theirs = _empty(HALO)
    comm.Recv(theirs, OTHER)
    gradient[:HALO] += theirs
    return gradient


def own_incoming(inputs):
    return np.split(inputs.incoming, [inputs.counts(inputs.length)[0]])[comm.rank].copy()


def windows(inputs):
    extended = with_room_for_halo(inputs)
    return _case(lambda: window_means(fetch_halo(extended)), note="`np.convolve`")


def windows_backward(inputs):
    extended, incoming = with_room_for_halo(inputs), own_incoming(inputs)
    return Case(
        lambda: (window_means(fetch_halo(extended)), return_halo(window_means_adjoint(incoming))),
        lambda outputs: [Pieces([block]) for block in outputs],
        "`np.convolve`",
    )


def all_reduce(inputs):
    own = inputs.addend(comm.rank)
    return Case(
        lambda: comm.Allreduce(MPI.IN_PLACE, own),
        lambda _: [Pieces([own], None)],
        "a bare `Allreduce`, in place",
    )


def add(inputs):
    a, b = map(inputs.share, inputs.pair)
    return _case(lambda: a + b)


def sgd(inputs):
    samples, labels = map(inputs.share, inputs.batch)
    initial, scale = inputs.parameters(), RATE / len(inputs.batch[0])
    flat = np.concatenate([array.ravel() for array in initial])
    step = np.empty_like(flat)
    parameters, steps = views_of(flat, initial), views_of(step, initial)

    def run():
        mlp_gradients(parameters, samples, labels, scale, steps)
        comm.Allreduce(MPI.IN_PLACE, step)
        np.subtract(flat, step, out=flat)

    return Case(run, lambda _: [Pieces([array], None) for array in parameters])


def sort(inputs):
    share = inputs.share(inputs.signal)

    def run():
        own = np.sort(share)
        cut = np.searchsorted(own, sum(comm.allgather(own[len(own) // 2])) / 2)
        kept, given = (own[:cut], own[cut:]) if FIRST else (own[cut:], own[:cut])
        result = _empty(len(kept) + comm.sendrecv(len(given), OTHER))
        result[: len(kept)] = kept
        _swap(given, result[len(kept) :])
        result.sort()
        return result

    return _case(run, note="cuts at the mean of the shards' medians, so the result is uneven")


def median(inputs):
    share, counts = inputs.share(inputs.signal), inputs.counts(inputs.length)

    def run():
        whole = _empty(inputs.length)
        comm.Allgatherv(share, [whole, counts])
        return np.asarray(np.median(whole, overwrite_input=True))

    return _case(run, None, "gathers the values")


def svd(inputs):
    comm, own = inputs.comm, inputs.share(inputs.tall)

    def run():
        q, r = np.linalg.qr(own)
        u, s, vh = np.linalg.svd(np.vstack(comm.allgather(r)), full_matrices=False)
        return q @ np.split(u, comm.size)[comm.rank], s, vh

    return Case(run, lambda parts: [Pieces([x], axis) for x, axis in zip(parts, (0, None, None))])


def fftn(inputs):
    import scipy.fft

    comm, own = inputs.comm, inputs.share(inputs.cube)

    def turned(block, cut, joined):
        """Swap halves with the other rank, so that the split moves from `joined` to `cut`."""
        parts, other = np.array_split(block, 2, cut), 1 - comm.rank
        shape = list(parts[comm.rank].shape)
        shape[joined] = inputs.counts(inputs.side)[other]
        sent, parts[other] = np.ascontiguousarray(parts[other]), np.empty(shape, block.dtype)
        comm.Sendrecv(sent, other, recvbuf=parts[other], source=other)
        return np.concatenate(parts, joined)

    def run():
        by_columns = turned(scipy.fft.fftn(own, axes=(1, 2)), 1, 0)
        return turned(scipy.fft.fft(by_columns, axis=0, overwrite_x=True), 0, 1)

    return Case(run, lambda block: [Pieces([block])])
