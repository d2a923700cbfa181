import numpy as np
import pytest
from scipy.signal import ShortTimeFFT

import distkit as dk


@pytest.mark.parametrize("counts", [[1000, 1000, 1000], [0, 100, 7, 0, 2965]])
def test_every_frame_matches_scipy_and_folds_back(example, counts):
    names = example("spectrogram")
    signal = np.random.default_rng(0).normal(size=sum(counts))
    spectra = names["analyse"](dk.split_data(signal, counts=counts))
    scipy = ShortTimeFFT(names["WINDOW"], names["HOP"], names["RATE"], phase_shift=None)
    np.testing.assert_allclose(spectra.numpy(), scipy.stft(signal).T, atol=1e-10)
    restored = names["synthesise"](spectra, len(signal))
    assert spectra.split == restored.split == 0
    np.testing.assert_allclose(restored.numpy(), signal, atol=1e-12)


@pytest.mark.mpi
def test_job(launch):
    output = launch("spectrogram", "--seconds", 10)
    assert output.numbers("difference from SciPy")[0] < 1e-10
    assert output.numbers("round trip error")[0] < 1e-12
    before, after, _ = output.numbers("noise")
    assert after < before / 2
