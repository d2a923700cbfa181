"""`means[labels]`, for a replicated table and labels, is made only as far as it is needed."""

import numpy as np
import pytest

import distkit as dk
from support.arrays import assert_same, layouts

TABLE = np.arange(6.0).reshape(2, 3)
LABELS = np.array([1, 0, 0, -1, 1, 0, -2])


@pytest.mark.parametrize("index", [np.s_[LABELS], np.s_[:, LABELS], np.s_[None, 1, LABELS]])
def test_a_split_op_takes_only_its_own_rows(index):
    looked, expected = dk.tensor(TABLE)[index], TABLE[index]
    for x in list(layouts(np.ones(expected.shape)))[1:]:
        assert_same(x - looked[...], 1 - expected)
    assert looked._data.stored is None
    assert_same(looked, expected)


def test_it_is_a_value_like_any_other(mesh):
    table, labels = dk.tensor(TABLE), dk.tensor(LABELS)
    looked, x = table[labels], dk.ones((7, 3), split=0)
    table += 1
    labels[...] = 0
    if mesh.rank == 0:
        repr(looked)
    assert_same(x * looked, TABLE[LABELS])
    looked *= 2
    assert_same(x * looked, 2 * TABLE[LABELS])
    leaf = table[labels].requires_grad_()
    (x * leaf).sum().backward()
    assert_same(leaf.grad, np.ones((7, 3)))
    with pytest.raises(IndexError):
        table[LABELS + 1]
