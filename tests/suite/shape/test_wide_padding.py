"""Padding by many periods: NumPy's values, at a cost that follows the result's size."""

import numpy as np
import pytest

import distkit as dk
from distkit.engine.storage import exchange
from support.arrays import assert_same, layouts

MODES = ["wrap", "reflect", "symmetric", "edge"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("width", [(1001, 0), (2, 777), (25, 5000)])
def test_values_and_gradients(mode, width):
    a, widths = np.arange(6).reshape(3, 2), (width, (0, 1))
    expected = np.pad(a, widths, mode)
    for x in layouts(a * 1.0):
        y = dk.pad(x.requires_grad_(), widths, mode)
        assert_same(y, expected * 1.0)
        y.sum().backward()
        assert_same(x.grad, np.bincount(expected.ravel()).reshape(a.shape) * 1.0)


@pytest.mark.parametrize("mode", MODES)
def test_plans_do_not_grow_with_the_width(mode, monkeypatch):
    pieces, schedule = [], exchange.schedule

    def counted(plan, placement):
        pieces.append(len(plan.pieces))
        return schedule(plan, placement)

    monkeypatch.setattr(exchange, "schedule", counted)
    y = dk.pad(dk.arange(8, split=0), 200_000, mode)
    assert 0 < sum(pieces) < 200
    assert_same(y, np.pad(np.arange(8), 200_000, mode))
