"""Views and scalars: a program gives NumPy's arrays and PyTorch's gradients."""

import copy
import itertools
import os
import sys
import threading
import weakref

import numpy as np
import pytest

import distkit as dk
from distkit.engine.fusion import sizes
from support.arrays import assert_close, assert_same, layouts, random_split
from support.view_programs import program, start_for

# Raise it to search further than CI does.
ROUNDS = int(os.environ.get("VIEW_ROUNDS", "1"))
A = np.arange(24.0).reshape(8, 3)


def seeds(group, each):
    return range(group * each * ROUNDS, (group + 1) * each * ROUNDS)


def placed(seed, start, axis):
    if seed % 3:
        return dk.split_data(start, [None, 2, 3][seed // 3 % 3], axis)
    return random_split(np.random.default_rng(seed), start)


@pytest.fixture(params=["small", "large", "unfused"])
def group(request, monkeypatch):
    if request.param != "small":
        monkeypatch.setattr(sizes, "LARGE", 0)
    with dk.init(fuse=request.param != "unfused", timeout=30, set_default=False):
        yield request.param_index


def test_random_programs_give_numpys_arrays(group, mesh):
    for seed in seeds(group, 25):
        start, axis = start_for(seed)
        theirs, ours = [start.copy()], [placed(seed, start, axis)]
        try:
            for number, step in enumerate(program(seed, start)):
                step(np, theirs), step(dk, ours)
                if mesh.rank == number % 3:
                    ours[0].local()  # ranks then differ in what is finished
            for x, expected in zip(ours, theirs, strict=True):
                assert_same(x, expected)
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise


def test_random_programs_give_pytorchs_gradients(group):
    torch = pytest.importorskip("torch")

    def gradient(xp, leaf, steps):
        every = [leaf * 1]
        for step in steps:
            step(xp, every)
        sum((x * x * (1 + number)).sum() for number, x in enumerate(every)).backward()
        return leaf.grad

    for seed in seeds(group, 15):
        start, axis = start_for(seed)
        steps = program(seed, start, is_torch=True)
        expected = gradient(torch, torch.tensor(start, requires_grad=True), steps).numpy()
        found = gradient(dk, placed(seed, start, axis).requires_grad_(), steps)
        np.testing.assert_allclose(found.numpy(), expected, 1e-12, 1e-9, err_msg=f"seed {seed}")


VIEWS = {
    "T": lambda xp, x: x.T,
    "mT": lambda xp, x: x.mT,
    "view": lambda xp, x: x.view(-1) if xp is dk else x.reshape(-1),
    "Fortran": lambda xp, x: x.T.reshape(-1, order="F"),
    "transpose": lambda xp, x: np.transpose(x),
    "rot90": lambda xp, x: xp.rot90(x),
    "flipud": lambda xp, x: np.flipud(x),
    "rollaxis": lambda xp, x: xp.rollaxis(x, 1),
    "hsplit": lambda xp, x: xp.hsplit(x, 3)[1],
    "vsplit": lambda xp, x: xp.vsplit(x, [2, 5])[1],
    "atleast_3d": lambda xp, x: xp.atleast_3d(x),
    "real": lambda xp, x: x.real,
    "asarray": lambda xp, x: xp.asarray(x),
    "astype": lambda xp, x: x.astype(float, copy=False),
    "contiguous": lambda xp, x: xp.ascontiguousarray(x[2:]),
    "trim_zeros": lambda xp, x: xp.trim_zeros(x.ravel()),
    "element": lambda xp, x: x[5, 1, ...],
    "row": lambda xp, x: next(iter(x)),
    "tensor index": lambda xp, x: x[xp.asarray(2) :],
    # NumPy copies for these.
    "copy": lambda xp, x: x.copy(),
    "flatten": lambda xp, x: x.flatten(),
    "ravel with gaps": lambda xp, x: x[:, 0].ravel(),
    "reshape of T": lambda xp, x: x.T.reshape(-1),
    "not contiguous": lambda xp, x: xp.ascontiguousarray(x.T),
    "take": lambda xp, x: x.take(1, axis=0),
    "points": lambda xp, x: x[[1, 2]],
    "array": lambda xp, x: xp.array(x),
    "roll": lambda xp, x: xp.roll(x, 0, 0),
    "concatenate": lambda xp, x: xp.concatenate([x]),
    "tile": lambda xp, x: xp.tile(x, 1),
    "copy.copy": lambda xp, x: copy.copy(x),
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_result_is_a_view_where_numpys_is(name):
    def run(xp, x):
        y = VIEWS[name](xp, x)
        y += 100
        x *= 2
        return x, y

    for x in layouts(A):
        for found, expected in zip(run(dk, x), run(np, A.copy())):
            assert_same(found, expected)


def test_a_named_slice_follows_a_time_loop():
    def run(g):
        north, south, inner = g[:-2], g[2:], g[1:-1]
        for _ in range(4):
            inner[...] = (north + south) / 2
            for row in g:
                row += 1
        return g

    for x in layouts(A**2):
        assert_same(run(x), run(A**2))


def test_parts_of_complex_numbers():
    z = A + 1j * A[::-1]
    for x in layouts(z):
        expected, real = z.copy(), x.real
        for each in (x, expected):
            each.imag[2:, 0] = np.inf
            each.real += 1
        assert_same(x, expected)
        assert_same(real, expected.real)


@pytest.mark.parametrize(
    "make",
    [
        lambda xp, x: xp.broadcast_to(x, (2, 8, 3)),
        lambda xp, x: xp.lib.stride_tricks.sliding_window_view(x, 3, 0)[1:],
        lambda xp, x: xp.diagonal(x, -2),
        lambda xp, x: x.imag,
    ],
)
def test_read_only_views_follow_their_base(make):
    for x in layouts(A):
        view = make(dk, x)
        x[3:] = -1
        with pytest.raises(ValueError, match="read-only"):
            view += 1
        with pytest.raises(ValueError, match="read-only"):
            view[0] = 1
        assert_same(view, make(np, x.numpy()))


def test_detach_shares_values_and_not_gradients():
    for x in layouts(A):
        w = x.requires_grad_()
        plain = w.detach()
        plain[1:] *= 2
        head = plain[:2].requires_grad_()
        with dk.no_grad():
            w[0] -= 1
        (head * w[:2]).sum().backward()
        expected = np.concatenate([A[:1] - 1, 2 * A[1:]])
        assert_same(plain, expected)
        assert_same(head.grad, expected[:2])
        assert_same(w.grad, np.concatenate([expected[:2], 0 * A[2:]]))


def test_writes_that_the_tape_would_miss_are_refused():
    w = dk.split_data(A).requires_grad_()
    with pytest.raises(RuntimeError, match="view of one"):
        w[1:] += 1
    y = w * 1
    with dk.no_grad():
        part = y[1:]
    with pytest.raises(RuntimeError, match="made under no_grad"):
        part += 1


def test_a_view_of_a_weight_follows_its_training():
    w = dk.split_data(A).requires_grad_()
    tail, expected = w[5:], A.copy()
    for _ in range(3):
        (tail**2).sum().backward()
        with dk.no_grad():
            w -= 0.25 * w.grad
        w.grad = None
        expected[5:] /= 2
    assert_close(w, expected)


@pytest.mark.parametrize("split", [None, 0])
def test_gradients_add_up_through_a_named_view(split):
    w = dk.asarray(A, split=split).requires_grad_()
    part = w[2:].T.reshape(3, 2, 3)[::-1, 0]
    for _ in range(2):
        for factor in 2, 3:
            (part * factor).sum().backward()
        with dk.no_grad():
            w -= 1
    assert_same(w.grad, np.outer([0, 0, 10, 10, 10, 0, 0, 0], np.ones(3)))
    inner = (w * 2)[1:]
    inner.sum().backward()
    with pytest.raises(RuntimeError, match="freed"):
        inner.sum().backward()


def test_ranks_that_read_views_in_another_order_replay_in_one(mesh):
    w = dk.split_data(A).requires_grad_()
    y = w * 1
    first, second = y[1:], y[:-1]
    y *= 2
    if mesh.rank == 0:
        second.local()
    (first * second).sum().backward()
    expected = np.zeros_like(A)
    expected[1:] += 4 * A[:-1]
    expected[:-1] += 4 * A[1:]
    assert_same(w.grad, expected)


@pytest.mark.parametrize("split", [None, 0])
def test_views_leave_a_write_in_place(split):
    x = dk.zeros((300, 500), split=split)
    views, pointer = [x[1:], x.T, x[0], x.reshape(-1)], x.data_ptr()
    x += 1
    views[0][3] = 5
    views[1][2] += 1
    views[2][:] = x[1]
    views[3][[7, 70_000]] = 9
    x[1, 2] = x[2, 3] * 2
    assert x.data_ptr() == pointer


def test_rebinding_a_shape_leaves_other_views_alone():
    x = dk.split_data(A)
    row = x[1]
    x.view_(4, 6)
    x += 1
    assert_same(row, A[1] + 1)
    x.unfold_(0, 2)
    x += 1
    assert_same(row, A[1] + 1)


def test_a_changed_view_is_not_read_for_its_shape(mesh):
    x = dk.split_data(A)
    row = x[7]
    x += 1
    if mesh.rank == 0:
        assert (row.shape, row.dtype, row.split, len(row)) == ((3,), float, None, 3)
    assert_same(row, A[7] + 1)


def test_scalars_do_not_change():
    u, t, times = dk.ones(4, split=0), 0.0, []
    for _ in range(4):
        t += 0.5 / abs(u).max()
        times.append(t)
    assert [float(each) for each in times] == [0.5, 1, 1.5, 2]
    element = u[1]
    element += 5
    u[2] += 1
    assert_same(u, np.array([1.0, 1, 2, 1]))
    for write in (lambda s: s.__setitem__(..., 0), lambda s: dk.add(s, 1, out=s)):
        with pytest.raises(TypeError, match=r"scalar.*dk\.array"):
            write(u.sum())


def test_scalars_hash_by_value():
    ids = dk.split_data(np.array([7, 0, 7]))
    assert [{0: 1.5, 7: 2.5}.get(k) for k in np.unique(ids)] == [1.5, 2.5]
    assert len({ids[0], ids[2], ids.max(), 7}) == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: dk.zeros(()),
        lambda: dk.tensor(0.0),
        lambda: dk.array(dk.zeros(3).sum()),
        lambda: dk.zeros_like(dk.zeros(3).sum()),
        lambda: dk.zeros(()).copy(),
        lambda: dk.zeros(1).reshape(()),
        lambda: dk.zeros(3).sum().requires_grad_(),
    ],
)
def test_a_tensor_made_without_axes_can_change(make):
    x = alias = make()
    with dk.no_grad():
        x += 1
    assert x is alias
    assert x.item() == 1


def changes_in_place(x):
    alias = x
    with dk.no_grad():
        x += 1
    return x is alias


@pytest.mark.parametrize("is_array", [False, True])
def test_a_scalar_and_an_array_without_axes_stay_what_they_are(is_array, shared_tmp):
    x = dk.tensor(2.0) if is_array else dk.ones(2).sum()
    dk.save_checkpoint(shared_tmp / "state", {"x": x})
    results = [
        dk.load_checkpoint(shared_tmp / "state")["x"],
        x.gather(),
        x.T,
        x.squeeze(),
        x.reshape(()),
        dk.TensorArray(None, [x])[0],
        dk.recompute(lambda y: y, x),
        dk.normal(0, 1, () if is_array else None),
    ]
    assert list(map(changes_in_place, results)) == [is_array] * len(results)


def test_loaded_arrays_and_gradients_without_axes_can_change(shared_tmp):
    x = dk.tensor(2.0, requires_grad=True)
    dk.save(shared_tmp / "x.npy", x.detach())
    assert changes_in_place(dk.load(shared_tmp / "x.npy"))
    slopes = dk.grad(x * x, x)
    assert dk.clip_global_norm(slopes, 1.0) == 4.0
    assert slopes[0].item() == pytest.approx(1.0)


def test_recompute_keeps_the_order_that_decides_views():
    def marked(x):
        y = x * 2
        y.reshape(-1)[0] = -1  # a copy, since `y` lies as `x` does
        return y

    assert_same(dk.recompute(marked, dk.split_data(A).T), marked(A.T))


@pytest.mark.parametrize("index", [np.array, dk.array])
def test_an_array_without_axes_as_an_index_copies(index):
    x = dk.split_data(A)
    row = x[index(1)]
    row += 1
    assert_same(x, A)


@pytest.mark.parametrize("subscripts", ["iij->ji", "ijk->kij", "iii->i"])
@pytest.mark.parametrize("split", [None, 0, 2])
def test_einsum_without_a_sum_is_a_view(subscripts, split):
    def run(xp, x):
        part = xp.einsum(subscripts, x)
        x *= 2
        part[1:] += 100
        part -= 1
        return x, part

    cube = np.arange(27.0).reshape(3, 3, 3)
    x = dk.tensor(cube) if split is None else dk.split_data(cube, None, split)
    for ours, theirs in zip(run(dk, x), run(np, cube.copy())):
        assert_same(ours, theirs)


@pytest.mark.parametrize(
    "keep",
    [dk.array, copy.copy, dk.gather, dk.Tensor.flatten, lambda x: dk.TensorArray(None, [x])],
)
def test_a_copy_of_a_small_view_does_not_hold_its_base(keep):
    x = dk.tensor(A)
    kept, before = keep(x[:1]), x.data_ptr()
    x[0] = -1
    assert x.data_ptr() == before
    assert_same(dk.ravel(list(kept)), A[0])


def test_a_view_that_is_read_after_each_update_has_a_gradient_for_each_read():
    w = dk.split_data(A).requires_grad_()
    part, loss = w[1:], 0
    for _ in range(3):
        with dk.no_grad():
            w += 1
        loss = loss + part
    loss.sum().backward()
    assert_same(w.grad, np.r_[np.zeros((1, 3)), np.full((7, 3), 3.0)])


@pytest.mark.parametrize(
    ("views", "rows"),
    [
        (lambda x: [x, x.detach(), x.T], 8),
        (lambda x: [x[:3], x[1:5], x[2], x.reshape(-1)[:9], x[0, 0, ...]], 5),
    ],
)
def test_clipping_counts_and_scales_shared_elements_once(views, rows):
    x, expected = dk.split_data(A), A.copy()
    norm = np.linalg.norm(A[:rows])
    expected[:rows] /= norm + 1e-8
    assert dk.clip_global_norm(views(x), 1.0) == pytest.approx(norm)
    assert_close(x, expected)


@pytest.mark.parametrize("split", [None, 0, 1, 2])
def test_points_written_through_a_view(split):
    cube = np.arange(120.0).reshape(6, 5, 4)
    s_, rng = np.s_, np.random.default_rng(0)
    views = s_[1:, ::2], s_[::-2, :, 1], s_[2], s_[None, 3, ::-1], s_[:, None, 1:4, ::-1]
    for view in views:
        shape = cube[view].shape
        mask = rng.random(shape) < 0.5
        for index in [0], s_[..., [2, 0]], s_[::-1, [0]], ([0], -1), mask, s_[None, 0, mask[0]]:
            values = -1 - rng.random(cube[view][index].shape)
            expected, weights = cube.copy(), cube + 1
            expected[view][index] = values
            for tracked in False, True:
                x = dk.tensor(cube) if split is None else dk.split_data(cube, None, split)
                y, given = x.requires_grad_(tracked) * 1, dk.tensor(values, requires_grad=tracked)
                y[view][index] = given
                assert_same(y.detach(), expected)
            (y * weights).sum().backward()
            assert_same(x.grad, weights * (expected >= 0))
            assert_same(given.grad, weights[view][index])


def test_a_mask_through_a_view_writes_in_place_and_is_not_kept():
    x = dk.split_data(A, 1)
    before, mask = x.data_ptr(), x[1:] > 7
    kept = weakref.ref(mask._data)
    x[1:][mask] = 0
    x.T[:, 1:][mask.T] = 0
    del mask
    assert kept() is None
    assert x.data_ptr() == before


@pytest.mark.parametrize("turns", range(1, 18, 2))
def test_a_view_at_the_end_of_a_long_path_is_assigned(turns):
    x = part = dk.tensor(A)
    for _ in range(turns):
        part = part[::-1]
    x[0] = part[0]
    assert_same(x[0], A[-1])


@pytest.mark.parametrize("dtype", [bool, float, complex])
@pytest.mark.parametrize(
    "take",
    [
        lambda x: x.view(),
        lambda x: x.view(x.dtype),
        lambda x: x.view(x.dtype.type),
        lambda x: x.conj(),
        lambda x: x.conjugate(),
        np.conj,
    ],
)
def test_view_and_conj_share_where_numpys_do(take, dtype):
    results = []
    for x in np.zeros(5, dtype), dk.zeros(5, dtype, split=0):
        y = take(x)
        x[0], y[-1] = 1, 1
        results.append((x.tolist(), y.tolist(), y.dtype))
    assert results[0] == results[1]


def test_views_that_threads_make_at_once_all_follow_their_base():
    """A second thread runs at each of the first one's Python calls in turn."""

    def run(at):
        x, views, calls = dk.zeros(6), [], itertools.count()

        def switch(frame, event, _):
            if event == "call" and next(calls) == at:
                other = threading.Thread(target=lambda: views.append(x[2:]))
                other.start(), other.join()

        sys.setprofile(switch)
        views.append(x[:4])
        sys.setprofile(None)
        x += 1
        assert [view.tolist() for view in views] == [[1] * 4] * len(views)
        return len(views) == 2

    assert next(at for at in itertools.count() if not run(at)) > 5
