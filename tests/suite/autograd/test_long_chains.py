"""Chains of views that are longer than Python's recursion limit still have gradients."""

import numpy as np
import pytest

import distkit as dk
from support.arrays import assert_same

LINKS = 1200


@pytest.mark.parametrize("view", [lambda w: w.T, lambda w: w.reshape(w.shape[::-1])])
def test_views_of_a_weight(view):
    rows = np.arange(10.0).reshape(5, 2)
    w = last = dk.ones((2, 3), requires_grad=True)
    for _ in range(LINKS):
        last = view(last)
    (dk.split_data(rows) @ last).sum().backward()
    assert_same(w.grad, rows.T @ np.ones((5, 3)))


def test_transposes_of_windows():
    taps = np.array([1.0, 2.0, 4.0])
    x = dk.ones(9, split=0, requires_grad=True)
    windows = dk.unfold(x, 0, 3)
    for _ in range(LINKS):
        windows = windows.T
    (windows @ taps).sum().backward()
    assert_same(x.grad, np.convolve(np.ones(7), taps))
