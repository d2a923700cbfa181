"""Transforms across the split axis: every method, and where the result lies."""

import numpy as np
import pytest

import distkit as dk
from support.arrays import assert_close, random_split
from support.numpy_cases import cplx, real


@pytest.mark.parametrize("length", [1, 2, 97, 360, 2018])
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_a_split_vector_keeps_its_layout(length, dtype):
    a = cplx(length).astype(dtype)
    x = random_split(np.random.default_rng(length), a)
    spectrum = dk.fft.fft(x)
    assert spectrum.counts == x.counts
    assert_close(spectrum, np.fft.fft(a), scale=length**0.5)
    assert_close(dk.fft.ifft(spectrum), a)


@pytest.mark.parametrize("axis", range(3))
def test_a_grid_keeps_its_layout(axis):
    a = real(6, 5, 7)
    x = dk.split_data(a, batch_axis=axis, counts=[1, 0, a.shape[axis] - 1])
    spectrum, back = dk.fft.fftn(x), dk.fft.irfftn(dk.fft.rfftn(x), a.shape)
    assert (spectrum.split, spectrum.counts, back.split) == (axis, x.counts, axis)
    assert_close(spectrum, np.fft.fftn(a), scale=20)
    assert_close(back, a)


def test_a_vector_is_not_gathered(mesh):
    x = dk.split_data(cplx(4096), 16)
    before = mesh.transport.bytes_sent
    dk.fft.fft(x)
    assert mesh.transport.bytes_sent - before <= 3 * x.local().nbytes * (1 - 1 / 16)


@pytest.mark.parametrize("n", [1, 6, 7])
def test_frequencies(n):
    assert_close(dk.fft.fftfreq(n, 0.1, split=0), np.fft.fftfreq(n, 0.1))
    assert_close(dk.fft.rfftfreq(n, dtype="float32"), np.fft.rfftfreq(n).astype("float32"))
