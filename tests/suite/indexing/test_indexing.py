import numpy as np
import pytest

import distkit as dk
from support.arrays import assert_same, layouts

A = np.arange(1000.0).reshape(20, 10, 5)
S = np.s_
BIG = 2**63


@pytest.mark.parametrize(
    ("arguments", "index"),
    [
        (([0, 0], [3, 10], [0, 1], [1, 1]), S[0:3, 0:10]),
        (([0, 0, 3], [20, 10, 4]), S[:, :, 3:4]),
        (([1], [1000], [1], [1]), S[:, 1:]),
        (([0], [-1], [1], [1]), S[:, :-1]),
        (([20, 10, 4], [0, 0, 1], [0, 1, 2], [-1, -3, -2]), S[20:0:-1, 10:0:-3, 4:1:-2]),
        (([0, 0, 3], [20, 10, 4], [0, -2, -1]), S[:, :, 3:4]),
        (([1000], [1000], [1], [1]), S[:, 10:]),
        (([BIG - 1, -BIG], [-BIG, BIG], [0, 1], [-1, BIG - 1]), S[::-1, :1]),
        (([-1], [-BIG], [0], [-BIG]), S[-1:]),
    ],
)
def test_slice_known_cases(arguments, index):
    for x in layouts(A):
        assert_same(dk.slice(x, *arguments), A[index])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (([0], [1], [0], [0]), "zero"),
        (([0, 0], [1, 1], [0, -3]), "repeated"),
        (([0, 0], [1]), "length"),
    ],
)
def test_slice_refuses(arguments, words):
    with pytest.raises(ValueError, match=words):
        dk.slice(dk.split_data(A), *arguments)


def test_gradient_scatters_in_the_slices_own_order():
    for x in layouts(np.zeros(5)):
        x.requires_grad_()[4:0:-1].backward([10, 20, 30, 40])
        assert x.grad.tolist() == [0, 40, 30, 20, 10]


def test_repeated_indices_add_their_gradients():
    for x in layouts(np.zeros((4, 2))):
        for rows in layouts(np.array([3, 0, 3, -1])):
            x.requires_grad_().grad = None
            x[rows, [1, 0, 1, 0]].backward([1, 2, 4, 8])
            assert x.grad.tolist() == [[2, 0], [0, 0], [0, 0], [8, 5]]


@pytest.mark.parametrize("count", [1, 7, 2000])
def test_the_same_points_again_and_then_others(count):
    rng = np.random.default_rng(count)
    for x in layouts(A):
        rows, columns = rng.integers(-20, 20, (count, 1)), rng.integers(-10, 10, 2)
        for shift in (0, 0, 1):
            columns[0] = (columns[0] + shift) % 10
            weights, expected = rng.integers(9, size=(count, 2, 5)), np.zeros(A.shape)
            np.add.at(expected, (rows, columns), weights)
            x.requires_grad_().grad = None
            picked = x[rows, columns]
            picked.backward(weights)
            assert_same(picked, A[rows, columns])
            assert_same(x.grad, expected)


def test_an_index_out_of_range_raises_on_every_rank():
    for x in layouts(np.zeros((4, 2))):
        for rows in layouts(np.array([0, 1, 2, 4])):
            with pytest.raises(IndexError, match="index 4 is out of bounds for axis 0 with size 4"):
                x[rows]
            with pytest.raises(IndexError, match="index 4"):
                x[rows] = 1
        assert not x.any()


@pytest.mark.parametrize("index", [1.5, "a", (..., ...), (0, 0, 0), [0.5], np.ones(3, bool), -5])
def test_invalid_indices(index):
    with pytest.raises(IndexError):
        dk.zeros((4, 2), split=0)[index]


@pytest.mark.parametrize(
    "index", [True, False, (0, True), [], np.array(1), (np.uint8([1]), ..., -1)]
)
def test_unusual_indices(index):
    a = np.arange(8).reshape(4, 2)
    for x in layouts(a):
        assert_same(x[index], a[index])


def test_take_modes():
    for x in layouts(np.arange(5)):
        for mode in ("wrap", "clip"):
            assert_same(
                dk.take(x, [-7, 2, 9], mode=mode), np.take(np.arange(5), [-7, 2, 9], mode=mode)
            )


def test_assignment_idioms():
    for x in layouts(np.arange(6.0)):
        x[x > 4] = -1
        x[1:] = x[:-1]
        x[::2] += 10
        x[[0, 0]] = [7, 8]
        x[-1] = x[0]
        x[::-1] = x
        assert x.tolist() == [8, 13, 2, 11, 0, 8]


def test_view_and_equal():
    for x in layouts(np.arange(12).reshape(3, 4)):
        assert x.view(2, -1).equal(np.arange(12).reshape(2, 6)) is True
        assert x.equal(x.view(-1)) is dk.array_equal(x[:1], x[0]) is x.equal(x + (x == 11)) is False
        assert dk.equal(x, 3).shape == (3, 4)
        assert x.view_((12,)) is x
        assert x.shape == (12,)
        with pytest.raises(ValueError, match="reshape"):
            x.view(-1, -1)


@pytest.mark.parametrize("rows", [2, 40])
def test_flattening_over_an_earlier_axis_stays_balanced(rows):
    a = np.arange(rows * 9.0).reshape(rows, 9)
    x = dk.split_data(a, 3, 1).requires_grad_()
    flat = x.reshape(-1)
    assert flat.counts == (rows * 3,) * 3
    assert_same(flat, a.ravel())
    flat.backward(a.ravel())
    assert_same(x.grad, a)
