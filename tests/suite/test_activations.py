import numpy as np
import pytest

import distkit as dk
from support.arrays import assert_same, layouts

X = np.random.default_rng(0).normal(size=(5, 3)) * 3
X[0], X[1, 1] = (-1000, 0, 1000), -np.inf
WEIGHTS = np.arange(15.0).reshape(5, 3)
CALLS = [("relu",), ("sigmoid",), ("erf",), ("softmax", 0), ("softmax", -1), ("log_softmax", 0)]


@pytest.mark.parametrize("call", CALLS, ids=str)
def test_values_and_gradients_are_pytorchs(call):
    torch, (name, *axis) = pytest.importorskip("torch"), call
    source = torch.tensor(X, requires_grad=True)
    expected = getattr(torch, name)(source, *axis)
    expected.backward(torch.tensor(WEIGHTS))
    for x in layouts(X):
        y = getattr(dk, name)(x.requires_grad_(), *axis)
        y.backward(WEIGHTS)
        np.testing.assert_allclose(y.numpy(), expected.detach().numpy(), rtol=1e-12)
        np.testing.assert_allclose(x.grad.numpy(), source.grad.numpy(), atol=1e-12)


def test_dtypes_and_empty_tensors():
    assert_same(dk.relu(np.array([-1, 2], "i1")), np.array([0, 2], "i1"))
    assert_same(dk.sigmoid([0]), np.array([0.5]))
    assert_same(dk.erf(np.array([-9, 0], "f2")), np.array([-1, 0], "f2"))
    assert_same(dk.softmax(dk.zeros(4096, "f2", split=0)), np.full(4096, 2**-12, "f2"))
    assert_same(dk.log_softmax(dk.zeros((2, 0), "f4", split=0)), np.zeros((2, 0), "f4"))
    with pytest.raises(TypeError, match="relu: x must be real"):
        dk.relu([1j])
