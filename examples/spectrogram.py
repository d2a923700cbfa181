"""A spectrogram of a long signal by `unfold` and `rfft`, and the way back by `irfft` and `fold`.

The signal is a synthetic siren and a sweep, under noise. No rank ever holds all of it.
"""

import argparse

import display
import numpy as np
import pictures
from scipy.signal import ShortTimeFFT, get_window

import distkit as dk

RATE, SIZE, HOP = 8000, 512, 128
WINDOW = get_window("hann", SIZE)


def melody(seconds):
    t = dk.arange(seconds * RATE, split=0) / RATE
    sweep = dk.sin(2 * np.pi * (200 * t + 1100 * t**3 / seconds**2))
    turns = 700 * t + 8 * seconds * dk.sin(2 * np.pi * 5 * t / seconds)
    return sweep + sum(dk.sin(2 * np.pi * overtone * turns) / overtone for overtone in (1, 2, 3))


def analyse(signal):
    """Spectra, of shape (frames, frequencies). Padding puts every sample under whole windows."""
    padded = dk.pad(signal, (SIZE - HOP, SIZE - HOP + -len(signal) % HOP))
    return dk.fft.rfft(dk.unfold(padded, 0, SIZE, HOP) * WINDOW)


def synthesise(spectra, length):
    """The inverse of `analyse`."""
    frames = dk.fft.irfft(spectra, SIZE) * WINDOW
    padded = dk.fold(frames, 0, (len(frames) - 1) * HOP + SIZE, HOP)
    # Hann's squares, overlapped at this hop, add up to the same value everywhere.
    return padded[SIZE - HOP :][:length] / (np.sum(WINDOW**2) / HOP)


def gap_to_scipy(signal, spectra, count=64):
    """The largest difference in the middle `count` frames, where two shards meet."""
    first = (len(spectra) - count) // 2
    excerpt = signal[(first + 1) * HOP - SIZE : (first + count) * HOP].numpy()
    transform = ShortTimeFFT(WINDOW, HOP, RATE, phase_shift=None)
    expected = transform.stft(excerpt, p0=0, p1=count, k_offset=SIZE // 2).T
    return abs(spectra[first : first + count] - expected).max()


def decibels(signal, columns=600):
    """The spectrogram, averaged down to a picture's width before it leaves the shards."""
    power = abs(analyse(signal)) ** 2
    group = max(len(power) // columns, 1)
    return 10 * dk.log10(dk.unfold(power, 0, group, group).mean(axis=1) + 1e-9)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=120)
    seconds = parser.parse_args().seconds

    clean = melody(seconds)
    noisy = dk.normal(clean, 1.0)
    spectra = analyse(noisy)
    display.say(f"{len(noisy)} samples; spectra {spectra.shape} in shards of {spectra.counts}")
    display.say(f"difference from SciPy {gap_to_scipy(noisy, spectra):.1e}")
    display.say(f"round trip error {abs(synthesise(spectra, len(noisy)) - noisy).max():.1e}")

    # Keep only the cells that stand out from the noise, and search for the best threshold.
    power, results = abs(spectra) ** 2 / np.sum(WINDOW**2), []
    for threshold in display.progress(range(1, 13), "thresholds"):
        gated = synthesise(dk.where(power > threshold, spectra, 0), len(noisy))
        results.append(((gated - clean).std().item(), threshold))
    error, threshold = min(results)
    gated = synthesise(dk.where(power > threshold, spectra, 0), len(noisy))
    display.say(f"noise from {(noisy - clean).std():.2f} to {error:.2f} at threshold {threshold}")
    levels = decibels(noisy), decibels(gated)
    display.draw("spectrogram", (12, 3.4), pictures.spectrograms, *levels, seconds, RATE)


if __name__ == "__main__":
    main()
