import numpy as np
import pytest

import distkit as dk
from support.arrays import assert_same


def test_writing_past_the_end_grows_the_array():
    array = dk.array_write(dk.ones(3, split=0), dk.tensor([10]))
    assert dk.array_length(array) == len(array) == 11
    assert dk.array_read(array, dk.split_data([10])).tolist() == array[-1].tolist() == [1, 1, 1]
    for read in (lambda: array[3], lambda: array[11], lambda: dk.tensor_array_to_tensor(array)):
        with pytest.raises(IndexError, match="never written"):
            read()


def test_wrong_types():
    array = dk.create_array("float32")
    for call in (
        lambda: array.append(dk.ones(1)),
        lambda: dk.array_write(dk.ones(1), 0, []),
        lambda: dk.array_read([1], 0),
        lambda: dk.array_length([]),
        lambda: array[dk.ones(1)],
    ):
        with pytest.raises(TypeError):
            call()
    assert len(array) == 0


def test_joining_and_gradients():
    a = np.arange(9.0).reshape(3, 3)
    x = dk.split_data(a, 4).requires_grad_()
    array = dk.create_array(float, [x, x[:, :1] * 2])
    joined, extents = dk.tensor_array_to_tensor(array)
    assert_same(joined, np.hstack([a, a[:, :1] * 2]))
    assert_same(extents, np.array([3, 1], np.int64))
    array[1] = -x * 5
    stacked, extents = dk.tensor_array_to_tensor(array, 0, use_stack=True)
    assert (stacked.shape, extents.tolist(), len(list(array))) == ((2, 3, 3), [1, 1], 2)
    (joined.sum() + stacked.sum()).backward()
    assert x.grad.tolist() == [[-1, -3, -3]] * 3
