"""Sparse matrices, solvers and image filters, against SciPy."""

import numpy as np
import pytest
import scipy

import distkit as dk
from support.arrays import assert_gradients
from support.scipy_cases import CASES, IMAGE, LABELS, SKEW, SQUARE, TAPS, WIDE, B, arrays, uneven

solvers = dk.sparse.linalg


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    expected = arrays(CASES[name](scipy, np.asarray))
    is_slow = name.startswith(("cg", "bicg", "gmres", "lsqr", "eigsh"))
    others = [uneven(1), dk.tensor] if name[-1] in "13579x" else []
    for put in [uneven(0), *([] if is_slow else others)]:
        for ours, theirs in zip(arrays(CASES[name](dk, put)), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-9, 1e-10, strict=True)


def filtered(name, *args, **options):
    return lambda lib, *arrays: getattr(lib.ndimage, name)(*arrays, *args, **options)


SMALL = IMAGE[:4, :3]
GRADIENTS = {
    "convolve": (filtered("convolve", mode="mirror", origin=(-1, 0)), SMALL + 1j, TAPS[:2] * 1j),
    "correlate1d": (filtered("correlate1d", 0, mode="constant", cval=2), SMALL, TAPS[0]),
    "gaussian": (filtered("gaussian_filter", 1.5, (1, 0), mode=["wrap", "reflect"]), SMALL),
    "uniform": (filtered("uniform_filter", (2, 3), mode="nearest", origin=(-1, 1)), SMALL),
    "variance": (filtered("variance", LABELS[:4, :3] // 2, [0, 1]), SMALL),
    "signal": (lambda lib, a, b: lib.signal.correlate(a, b, "same"), SMALL, TAPS[:2] + 1j),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients_of_filters(name):
    call, *inputs = GRADIENTS[name]
    pair = (lambda *a: call(dk, *a)), (lambda *a: call(scipy, *a))
    assert_gradients(*pair, inputs, np.random.default_rng(1))


def assert_sparse_gradients(matrix, ours, theirs, vector):
    """For the stored values and the vector; `theirs` gets a dense matrix."""

    def made(lib, data):
        return lib.sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)

    pair = (lambda d, b: ours(made(dk, d), b)), (lambda d, b: theirs(made(scipy, d).toarray(), b))
    assert_gradients(*pair, [matrix.data, vector], np.random.default_rng(2))


def test_gradients_of_products():
    assert_sparse_gradients(SKEW, *[lambda a, x: a.T @ (a @ x)] * 2, IMAGE[:7, :2] + 1j)


SYSTEMS = {
    "cg": (SQUARE[:4, :4], lambda a, b: solvers.cg(a, b, rtol=1e-13)[0]),
    "gmres": (SKEW[:4, :4], lambda a, b: solvers.gmres(lambda v: a @ v, b, rtol=1e-13)[0]),
    "bicgstab": (SKEW[:4, :4], lambda a, b: solvers.bicgstab(a, b, rtol=1e-13)[0]),
    "lsqr, tall": (SQUARE[:4, :3], lambda a, b: solvers.lsqr(a, b, 0, 1e-13, 1e-13)[0]),
    "lsqr, wide": (SQUARE[:4], lambda a, b: solvers.lsqr(a, b, 0, 1e-13, 1e-13)[0]),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_gradients_of_solutions(name):
    assert_sparse_gradients(*SYSTEMS[name], lambda a, b: np.linalg.pinv(a) @ b, B[:4])


def test_gradients_of_eigenpairs():
    def ours(a, b):
        values, vectors = solvers.eigsh(a + a.T, 1)
        return (b @ vectors) ** 2 * values

    def theirs(a, b):
        values, vectors = np.linalg.eigh(a + a.T)
        return (b @ vectors[:, -1:]) ** 2 * values[-1:]

    assert_sparse_gradients(SQUARE[:4, :4], ours, theirs, B[:4])


def test_places_that_are_stored_twice():
    arrays = [1.5, -1.5, 2, 0.5, 0.5], [0, 0, 1, 2, 2], [0, 2, 3, 5]
    a, dense = dk.sparse.csr_array(arrays), scipy.sparse.csr_array(arrays).toarray()
    np.testing.assert_array_equal(abs(a.T).toarray().numpy(), abs(dense.T))
    counts = scipy.sparse.csr_array(arrays).astype(bool).sum(1)
    np.testing.assert_array_equal(a.astype(bool).sum(1).numpy(), counts)


def test_failures_to_converge():
    with pytest.raises(scipy.sparse.linalg.ArpackNoConvergence):
        solvers.eigsh(SQUARE, 2, ncv=3, maxiter=1)
    x, info = solvers.cg(SQUARE, dk.tensor(B, requires_grad=True), maxiter=1)
    assert info == 1
    with pytest.raises(np.linalg.LinAlgError, match="gradient did not converge"):
        x.sum().backward()


def test_a_product_fetches_only_the_named_entries(mesh):
    a = dk.sparse.diags_array([1.0, 2.0], offsets=[-1, 900], shape=(1000, 1000))
    x = a @ dk.ones(1000, split=0)
    before = mesh.transport.bytes_sent
    assert (a @ x).counts == x.counts
    assert mesh.transport.bytes_sent - before <= 8 * 101


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "dia", "bsr"])
def test_files(kind, mesh, shared_tmp):
    if mesh.rank == 0:
        matrix = WIDE.tobsr((1, 3)) if kind == "bsr" else WIDE.asformat(kind)
        scipy.sparse.save_npz(shared_tmp / "a.npz", matrix)
    mesh.barrier()
    assert (dk.sparse.load_npz(shared_tmp / "a.npz").to_scipy() != WIDE).nnz == 0


def test_each_ranks_own_rows():
    rows = dk.zeros(7, split=0).shard_slices
    assert (dk.sparse.from_shards([WIDE[own] for (own,) in rows]).to_scipy() != WIDE).nnz == 0


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: dk.sparse.csr_array(([1.0], ([0], [5])), (2, 2)), "column index 5"),
        (lambda x: dk.sparse.csr_array(([1.0], [0], [0, 2])), "indptr"),
        (lambda x: dk.sparse.csr_array(WIDE) @ x.T, "inner axis"),
        (lambda x: dk.ndimage.gaussian_filter(x, 1, mode="edge"), "mode='edge'"),
        (lambda x: dk.ndimage.median_filter(x.requires_grad_(), 3), "no gradient"),
        (lambda x: dk.ndimage.label(x, np.tri(3)), "symmetric"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call(dk.split_data(IMAGE))
