"""What the tests of `dk.torch` share: small models, their plain twins, and uneven batches."""

import copy

import numpy as np
import pytest

import distkit as dk

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

_RNG = np.random.default_rng(0)
X, Y = torch.tensor(_RNG.normal(size=(13, 4))), torch.tensor(_RNG.integers(0, 4, 13))
COUNTS = [4, 0, 1, 5, 3, 0]


def split(*arrays, counts=COUNTS):
    return [dk.split_data(array, counts=counts) for array in arrays]


def twins(make, **options):
    """A wrapped model in double precision, and a plain copy."""
    torch.manual_seed(0)
    model = make().double()
    twin = copy.deepcopy(model)
    return dk.torch.DataParallel(model, **options), twin


def linear():
    return nn.Linear(4, 4)


def normed(norm=nn.BatchNorm1d):
    return nn.Sequential(linear(), norm(4), nn.Tanh(), linear(), norm(4, momentum=None))


class Lambda(nn.Module):
    """A linear layer, with `fn(self, ...)` as its forward pass."""

    def __init__(self, fn, **buffers):
        super().__init__()
        self.fn, self.layer = fn, linear()
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def forward(self, *args, **kwargs):
        return self.fn(self, *args, **kwargs)


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-10, atol=1e-11)


def assert_alike(model, twin):
    """In their state and their gradients."""
    assert_close(*((m.state_dict(), [p.grad for p in m.parameters()]) for m in (model, twin)))


def step(path, model, loss_fn, x, y, counts=COUNTS):
    """The loss, after a backward pass of `loss_fn(output, y)` by the path of that name."""
    if path == "lean":
        return model.backward(lambda x, y: loss_fn(model(x), y), *split(x, y, counts=counts))
    if path == "whole":
        x, y = split(x, y, counts=counts)
        y = dk.torch.gather(y)
    loss = loss_fn(model(x), y)
    loss.backward()
    return loss.detach()


def compare(path, make, loss_fn, x=X, y=Y, counts=COUNTS, **options):
    model, twin = twins(make, **options)
    assert_close(step(path, model, loss_fn, x, y, counts), step("plain", twin, loss_fn, x, y))
    assert_alike(model, twin)
    return model, twin


both_paths = pytest.mark.parametrize("path", ["whole", "lean"])
