"""`map_shards` refuses a function whose result depends on where the shards are cut."""

import functools

import numpy as np
import pytest
from scipy import ndimage, signal

import distkit as dk
from support.arrays import assert_same, host

NOISE = np.random.default_rng(0).normal(size=(300, 4))
CUTS = [(150, 150), (0, 101, 1, 0, 198, 0)]


def mapped(fn, a, counts=CUTS[0], **options):
    return dk.map_shards(lambda rows: fn(host(rows)), dk.split_data(a, counts=counts), **options)


def refused():
    return pytest.raises(ValueError, match=r"where the shards are cut.*halo.*random.*per_shard")


WRONG = {
    "no halo": (lambda a: ndimage.gaussian_filter(a, 2), 0),
    "one row short": (lambda a: ndimage.gaussian_filter(a, 2), 7),
    "one row short, in float32": (lambda a: ndimage.gaussian_filter(a.astype("f4"), 1), 3),
    "a wide filter": (lambda a: ndimage.uniform_filter1d(a, 101, 0), 40),
    "looks only ahead": (lambda a: np.diff(a, axis=0, append=0), 0),
    "looks only back": (lambda a: np.diff(a, axis=0, prepend=0), 0),
    "wraps round": (lambda a: np.roll(a, 1, 0), 1),
    "a generator": (lambda a, rng=np.random.default_rng(0): rng.poisson(abs(a)), 0),  # noqa: B008
    "a seed": (lambda a: np.random.default_rng(0).normal(size=a.shape), 0),
    "labels": (lambda a: ndimage.label(a > 0.5)[0], 1),
    "a mean": (lambda a: a - a.mean(0), 0),
    "NaNs": (lambda a: np.concatenate([a[:1] * np.nan, a[1:]]), 0),
}


@pytest.mark.parametrize("counts", CUTS)
@pytest.mark.parametrize("name", WRONG)
def test_a_result_that_follows_the_cuts_is_refused_every_time(name, counts):
    fn, halo = WRONG[name]
    for _ in range(3):
        with refused():
            mapped(fn, NOISE, counts, halo=halo)


PEAK = np.where(np.arange(300) == 60, 1e6, 1e-3)[:, None] * NOISE
RIGHT = {
    "filter": (lambda a: ndimage.gaussian_filter(a, 2), NOISE, 8),
    "running sum": (lambda a: ndimage.uniform_filter1d(a, 5, 0), PEAK, 2),
    "FFT": (lambda a: signal.fftconvolve(a, np.ones((5, 1), "f4"), "same"), PEAK.astype("f4"), 2),
    "single precision inside": (
        lambda a: signal.fftconvolve(a.astype("f4"), np.ones((3, 1), "f4"), "same").astype(float),
        NOISE,
        1,
    ),
    "NaN and infinity": (lambda a: np.where(a > 1, np.nan, np.where(a < 0, np.inf, a)), NOISE, 0),
    "complex": (np.fft.fft, NOISE, 0),
    "booleans": (lambda a: ndimage.binary_dilation(a > 1), NOISE, 1),
    "needs many rows": (lambda a: signal.savgol_filter(a, 75, 2, axis=0), NOISE, 37),
    "takes rows by fifties": (lambda a: a.reshape(-1, 50, 4).cumsum(1).reshape(-1, 4), NOISE, 0),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_correct_function_passes(name):
    fn, a, halo = RIGHT[name]
    expected = fn(a)
    scale = abs(np.nan_to_num(expected, posinf=0) * 1).max()
    np.testing.assert_allclose(mapped(fn, a, halo=halo).numpy(), expected, atol=1e-5 * scale)


@pytest.mark.parametrize("counts", [(300,), *CUTS])
def test_the_seam_of_a_periodic_halo_is_tried(counts):
    def smooth(a):
        return ndimage.maximum_filter1d(a, 7, 0)

    with refused():
        mapped(smooth, NOISE, counts, halo=1, periodic=True)
    expected = ndimage.maximum_filter1d(NOISE, 7, 0, mode="wrap")
    assert_same(mapped(smooth, NOISE, counts, halo=3, periodic=True), expected)


def test_results_per_shard_can_be_asked_for():
    expected = np.concatenate([half.cumsum(0) for half in np.split(NOISE, 2)])
    assert_same(mapped(lambda a: a.cumsum(0), NOISE, per_shard=True), expected)


class Widest:
    def __init__(self, size):
        self.size = size

    def __call__(self, a):
        return ndimage.maximum_filter1d(a, self.size, 0)


@pytest.mark.parametrize(
    "make",
    [
        lambda size: lambda a: ndimage.maximum_filter1d(a, size, 0),
        lambda size: functools.partial(ndimage.maximum_filter1d, size=size, axis=0),
        lambda size: functools.partial(ndimage.maximum_filter, footprint=np.ones((size, 1))),
        Widest,
    ],
)
def test_a_function_with_other_settings_is_tried_again(make):
    mapped(make(3), NOISE, halo=1)
    with refused():
        mapped(make(9), NOISE, halo=1)


def test_flat_data_does_not_pass_a_function():
    def smooth(a):
        return ndimage.gaussian_filter(a, 2)

    mapped(smooth, 0 * NOISE)
    with refused():
        mapped(smooth, NOISE)


@pytest.mark.parametrize(("a", "trials"), [(NOISE, 1), (0 * NOISE, 5)])
def test_a_loop_pays_for_few_trials(a, trials):
    x, lengths, tried = dk.split_data(a, 2), set(), 0
    for _ in range(20):
        lengths.clear()
        dk.map_shards(lambda rows: lengths.add(len(rows)) or rows, x, halo=trials)
        tried += min(lengths, default=150) < 150
    assert tried == (trials if x.local_shards else 0)


def test_a_value_of_the_closure_that_differs_between_ranks_is_refused(mesh):
    if mesh.num_ranks == 1:
        pytest.skip("needs two ranks")
    with refused():
        dk.map_shards(lambda rows: rows + mesh.rank, dk.arange(100, split=0))


def test_apply_along_axis_refuses_a_shared_generator():
    with refused():
        dk.apply_along_axis(np.random.default_rng(0).permutation, 1, dk.split_data(NOISE, 2))


def test_a_trial_sends_a_few_rows_and_a_later_call_only_its_halo(mesh):
    x, sent = dk.normal(shape=(10_000, 3), split=0), []
    for per_shard in (False, False, True):
        before = mesh.transport.bytes_sent
        dk.map_shards(lambda rows: -rows, x, halo=2, per_shard=per_shard)
        sent.append(mesh.transport.bytes_sent - before)
    assert sent[1] == sent[2] <= sent[0] <= 2 * (16 + 34 + 2) * 3 * 8
