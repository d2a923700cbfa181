"""A value that is not finite reaches the same results wherever an image is cut."""

import numpy as np
import pytest
from scipy import ndimage, signal

import distkit as dk
from support.scipy_cases import uneven


def spoiled(shape, value=np.nan):
    image = np.random.default_rng(0).random(shape)
    image.flat[[3, image.size // 2]] = value
    return image


def assert_on_shards(call, image, expected):
    np.testing.assert_allclose(call(uneven(0)(image)).numpy(), expected, 1e-12, strict=True)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize(
    ("size", "mode"), [(4, "wrap"), (7, "mirror"), (3, "constant"), (45, "reflect")]
)
def test_a_mean_reads_only_its_window(value, size, mode):
    image, edge = spoiled((21, 3), value), {"mode": mode, "cval": 2, "origin": 1}
    expected = ndimage.correlate1d(image, np.ones(size), 0, **edge) / size
    assert_on_shards(lambda x: dk.ndimage.uniform_filter1d(x, size, 0, **edge), image, expected)


@pytest.mark.parametrize("shape", [(31,), (15, 9)])
def test_ranks_give_nan_where_they_read_one(shape):
    image, window = spoiled(shape), {"size": 4, "origin": 1, "mode": "wrap"}

    def ahead(function, a):
        return ndimage.generic_filter(a, function, **window)

    def dilated(a):
        return np.flip(ahead(np.max, np.flip(a)))

    middle = ahead(lambda w: np.sort(w)[len(w) // 2] + 0 * w.sum(), image)
    cases = {
        "minimum_filter": ahead(np.min, image),
        "median_filter": middle,
        "grey_closing": ahead(np.min, dilated(image)),
        "white_tophat": image - dilated(ahead(np.min, image)),
        "morphological_gradient": dilated(image) - ahead(np.min, image),
    }
    for name, expected in cases.items():
        assert_on_shards(
            lambda x, name=name: getattr(dk.ndimage, name)(x, **window), image, expected
        )


@pytest.mark.filterwarnings("ignore:Use of fft convolution")
@pytest.mark.parametrize("method", ["auto", "direct", "fft"])
def test_a_convolution_spreads_nan_as_scipys_does(method):
    line, taps = np.r_[np.nan, np.arange(40.0)], np.arange(1.0, 4)
    expected = signal.convolve(line, taps, "same", method)
    assert_on_shards(lambda x: dk.signal.convolve(x, taps, "same", method), line, expected)
