"""Both sets of batch norm's kernels, against PyTorch's batch norm in double precision."""

import numpy as np
import pytest

from distkit.core.devices.foreign import torch_single_threaded
from distkit.engine.kernels import _norm, _random
from support.torch_twins import nn, split, torch, twins

# Channels that share a tile, that fill one, and that need several; with remainders.
SHAPES = [(7, 600), (7, 5, 3), (7, 30, 7, 7), (7, 3, 512), (7, 2, 9, 11, 13)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", ["Distkits", "Pytorchs"])
def test_values_gradients_and_running_statistics(shape, dtype, name, monkeypatch):
    from distkit.torch import norm_kernels, norms

    def make():
        layer = nn.SyncBatchNorm(shape[1])
        nn.init.normal_(layer.weight), nn.init.normal_(layer.bias)
        return layer

    monkeypatch.setattr(norms, "kernels_for", lambda x: getattr(norm_kernels, name)())
    (model, twin), results = twins(make), []
    x, probe = (
        torch.randn(shape) * 3 + 20,
        torch.randn(shape[::-1]).permute(*range(len(shape))[::-1]),
    )
    for layer, kind in (model.to(dtype), dtype), (twin, torch.float64):
        given = x.to(kind, copy=True).requires_grad_()
        out = layer(given)
        out.backward(probe.to(kind))
        results.append([out, given.grad, layer.weight.grad, layer.bias.grad, *layer.buffers()])
    error = 2000 * torch.finfo(dtype).eps
    torch.testing.assert_close(*results, rtol=error, atol=error, check_dtype=False)


def test_a_layer_of_another_width_is_refused():
    model, _ = twins(lambda: nn.BatchNorm1d(3))
    with torch_single_threaded(), pytest.raises(RuntimeError):
        model(*split(torch.randn(13, 4).double()))
    with pytest.raises(ValueError, match="do not fit"):
        _norm.moments("portable", np.empty((2, 3)), np.ones((5, 4)))


@pytest.mark.parametrize("shape", SHAPES)
def test_every_path_has_the_same_bits(shape):
    x, grad = np.random.default_rng(0).random((2, *shape), np.float32)
    table, found = np.random.default_rng(1).random((4, shape[1]), np.float32), set()
    for path in _random.paths():
        pairs, outs = np.empty((2, 2, shape[1]), np.float32), np.empty((2, *shape), np.float32)
        _norm.moments(path, pairs[0], x)
        _norm.affine_gradient(path, pairs[1], x, table, grad)
        _norm.scale(path, outs[0], x, table, *pairs[0])
        _norm.input_gradient(path, outs[1], x, table, grad, table[1], pairs[1])
        found.add(pairs.tobytes() + outs.tobytes())
    assert len(found) == 1
