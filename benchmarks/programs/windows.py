"""Programs on sliding windows, beside the functions that specialise in them."""

from harness.programs import Program, row, with_gradients

import distkit as dk


def _convolution(data, images, side, channels, filters, size):
    import torch

    def ours(x, w):
        patches = dk.sliding_window_view(x, (size, size), axis=(2, 3))
        return dk.tensordot(patches, w, axes=([1, 4, 5], [1, 2, 3])).transpose(0, 3, 1, 2)

    x = data.values(data.rows(images, 2), channels, side, side)
    w = data.values(filters, channels, size, size)
    return Program(with_gradients(ours), with_gradients(torch.conv2d), [x], [w], 1e-4)


@row("3 × 3 convolution, 32 to 64 channels, with backward", "PyTorch", 0.9)
def convolution(data):
    return _convolution(data, 64, 32, 32, 64, 3)


@row("5 × 5 convolution, 3 to 8 channels, with backward", "PyTorch", 0.9)
def convolution_few(data):
    return _convolution(data, 64, 64, 3, 8, 5)


@row("7 × 7 convolution, 1 channel, with backward", "PyTorch")
def convolution_one(data):
    return _convolution(data, 16, 256, 1, 1, 7)


@row("2 × 2 max pooling, with backward", "PyTorch", 1)
def max_pooling(data):
    import torch

    def ours(x):
        return dk.sliding_window_view(x, (2, 2), axis=(2, 3), step=2).max(axis=(4, 5))

    # No two are equal: PyTorch gives a tie's gradient to the first, and distkit shares it.
    shape = (data.rows(128, 2), 32, 32, 32)
    x = data.generator.permutation(shape[0] * 32**3).reshape(shape).astype("float32")
    return Program(with_gradients(ours), with_gradients(lambda x: torch.max_pool2d(x, 2)), [x])


@row("unfold(s, 0, 1000).max(axis=1), 2^22 values", "SciPy", 3)
def rolling_max(data):
    from scipy.ndimage import maximum_filter1d

    return Program(
        lambda s: dk.unfold(s, 0, 1000).max(axis=1),
        lambda s: maximum_filter1d(s, 1000)[500:-499],
        [data.values(data.rows(2**22))],
    )
