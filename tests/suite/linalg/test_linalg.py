"""What the table of NumPy's cases cannot say: signs, accuracy, layouts and traffic."""

import functools

import numpy as np
import pytest

import distkit as dk
from distkit.ops.linalg import stacks, tree
from support.arrays import assert_close
from support.numpy_cases import cplx, real

COUNTS = [9, 0, 2, 1, 70, 3, 8, 0, 7]  # two levels of the tree, and shards wider than tall


@pytest.mark.parametrize("draw", [real, cplx])
def test_ill_conditioned_matrix_is_as_accurate_as_lapack(draw, monkeypatch):
    monkeypatch.setattr(tree, "RUN_SIZE", 64)
    left, right = np.linalg.qr(draw(100, 4)).Q, np.linalg.qr(draw(4, 4)).Q
    a = left * np.logspace(0, -12, 4) @ right
    x = dk.split_data(a, counts=COUNTS)
    (u, s, vh), (q, r) = dk.linalg.svd(x, full_matrices=False), dk.linalg.qr(x)
    assert (u.counts, q.counts, s.split, r.split) == (x.counts, x.counts, None, None)
    np.testing.assert_allclose(s.numpy(), np.linalg.svdvals(a), 0, 2e-15)
    for basis, product in ((u, u * s @ vh), (q, q @ r)):
        np.testing.assert_allclose((basis.T.conj() @ basis).numpy(), np.eye(4), 0, 5e-15)
        np.testing.assert_allclose(product.numpy(), a, 0, 2e-15)
    assert dk.linalg.lstsq(x, x.sum(1))[1].item() < 1e-28


@pytest.mark.parametrize("a", [real(7, 3), cplx(3, 7), cplx(2, 4, 4), np.array([[2.0, -2]] * 3)])
def test_signs_follow_one_rule_on_every_layout(a):
    is_wide, rank = a.shape[-2] < a.shape[-1], np.linalg.matrix_rank(a).min()
    for x in (dk.tensor(a), *(dk.split_data(a, 3, axis) for axis in range(a.ndim))):
        u, s, vh = (part.numpy() for part in dk.linalg.svd(x))
        q, r = (part.numpy() for part in dk.linalg.qr(x, "complete"))
        for square in (u, vh, q):
            assert np.allclose(square @ square.swapaxes(-1, -2).conj(), np.eye(square.shape[-1]))
        k = s.shape[-1]
        assert np.allclose(u[..., :k] * s[..., None, :] @ vh[..., :k, :], a)
        assert np.allclose(q @ r, a)
        rows = (u.swapaxes(-1, -2) if is_wide else vh)[..., :rank, :]
        leading = np.take_along_axis(rows, abs(rows).round(9).argmax(-1)[..., None], -1)
        for positive in (leading, np.linalg.diagonal(r)):
            assert np.allclose(positive, abs(positive))


def test_only_triangles_travel(mesh):
    x = dk.split_data(real(6000, 3), 6)
    before = mesh.transport.bytes_sent
    dk.linalg.svd(x, full_matrices=False), dk.linalg.lstsq(x, x[:, 0]), dk.cov(x, rowvar=False)
    assert mesh.transport.bytes_sent - before < 8000  # a shard has 24,000


@pytest.mark.parametrize("name", ["eigh", "svd", "qr"])
def test_a_large_split_square_is_refused(name):
    with pytest.raises(ValueError, match=rf"{name}: .*gather"):
        getattr(dk.linalg, name)(dk.empty((stacks.SMALL_ORDER + 1,) * 2, split=0))


def test_identities_and_real_eigenvalues():
    for split in (None, 0, 1):
        assert_close(dk.eye(5, 4, -1, "int8", split=split), np.eye(5, 4, -1, "int8"))
        assert_close(dk.tri(5, 4, 1, split=split), np.tri(5, 4, 1))
        assert_close(dk.identity(3, split=split), np.identity(3))
    assert_close(dk.linalg.eigvals(np.diag([2.0, 3])), np.array([2, 3], complex))


@pytest.mark.parametrize("call", [lambda v: np.polyfit(v, v, 3), lambda v: np.cov(v, ddof=3)])
def test_warnings_point_at_the_callers_line(call):
    with pytest.warns(RuntimeWarning) as caught, np.errstate(all="ignore"):
        call(dk.split_data(real(3), 2))
    assert {warning.filename for warning in caught} == {__file__}


@pytest.mark.parametrize("shape", [(1, 1), (3, 1, 1), (2, 2), (1, 4), (4,), (3, 4), (3, 1, 4)])
@pytest.mark.parametrize(
    "call",
    [
        lambda xp, row, out: xp.matmul(row, row.T, out=out),
        lambda xp, row, out: xp.trace(row[:, None], 0, 0, 1, out=out),
        lambda xp, row, out: xp.einsum("ij,kj->ik", row, row, out=out),
        lambda xp, row, out: xp.outer(row[:, 0], row, out=out),
    ],
)
def test_out_has_numpys_shapes_and_no_others(call, shape):
    row = np.arange(1.0, 5.0)[None]
    ours = functools.partial(call, dk, dk.split_data(row, batch_axis=1), dk.zeros(shape))
    try:
        wanted = call(np, row, np.zeros(shape))
    except ValueError:
        with pytest.raises(ValueError, match="shape"):
            ours()
    else:
        np.testing.assert_array_equal(ours().numpy(), wanted, strict=True)
