import numpy as np
import pytest
from einops.array_api import pack, rearrange, reduce, repeat, unpack

import distkit as dk
from support.arrays import assert_close, layouts

IMAGES = np.random.default_rng(0).normal(size=(5, 4, 6, 3))


def repacked(a):
    packed, shapes = pack([a, 2 * a[..., 0]], "b h w *")
    return unpack(packed, shapes, "b h w *")[1]


CALLS = {
    "patches": lambda a: rearrange(a, "b (h p) (w q) c -> b (h w) (p q c)", p=2, q=3),
    "merged batch": lambda a: rearrange(a, "b h w c -> c h (w b)"),
    "list": lambda a: rearrange([a, -a], "n b h w c -> (n b) c h w"),
    "pooling": lambda a: reduce(a, "b (h 2) (w 2) c -> b h w c", "max"),
    "mean": lambda a: reduce(a, "b h w c -> 1 c", "mean"),
    "repeat": lambda a: repeat(a, "b h w c -> (b 2) h (3 w) c"),
    "pack": repacked,
}


@pytest.mark.parametrize("name", CALLS)
def test_as_on_numpy(name, ungathered):
    for x in list(layouts(IMAGES))[1:]:
        assert_close(ungathered(CALLS[name], x), CALLS[name](IMAGES))


def test_gradients_flow_through_einops():
    x = dk.split_data(IMAGES).requires_grad_()
    CALLS["repeat"](x).sum().backward()
    assert_close(x.grad, np.full(IMAGES.shape, 6.0))
