"""Each stream is what docs/random.md says, on every CPU path, and never changes."""

import hashlib
import itertools

import numpy as np
import pytest

from distkit.engine.kernels import _random, random
from distkit.engine.kernels.random import Rows, Source, Stream, epoch_order
from support import reference

STREAM = Stream(0x243F6A8885A308D3, 0x100000007)
FLOATS = [np.float32, np.float64]
# (rows, first, run, stride): around the sizes of blocks, vectors and batches, and across the
# indices at which the counter's first word carries into its second.
BOXES = [
    (1, 0, 1, 1),
    (1, 3, 5000, 5000),
    (700, 2, 1, 3),
    (300, 1, 2, 7),
    (300, 4, 4, 8),
    (90, 5, 9, 31),
    (7, 1, 1023, 1030),
    (3, 0, 1024, 2048),
    (3, 2, 2051, 9001),
    (2, 2**32 - 300, 700, 2**32),
    (1, 2**34 - 1500, 3000, 3000),
    (2, 2**62, 40, 2**61),
]


@pytest.fixture(params=_random.paths(), autouse=True)
def path(request, monkeypatch):
    monkeypatch.setattr(random, "cpu_kernel", lambda: request.param)
    return request.param


def draw(kind, dtype, box, *parameters, stream=STREAM):
    """Fill a box that has guard values around it, and check that they survive."""
    rows, first, run, stride = box
    memory = np.full(rows * run + 80, 111, dtype)
    out = memory[39:-41].reshape(rows, run)
    getattr(Source(np, stream, Rows(first, run, stride)), kind)(out, *parameters)
    assert (memory[:39] == 111).all() and (memory[-41:] == 111).all()
    return out


def indices(box):
    rows, first, run, stride = box
    return first + stride * np.arange(rows, dtype=np.uint64)[:, None] + np.arange(run, dtype="u8")


# From tests/kat_vectors of D. E. Shaw Research's Random123: counter, key, result.
@pytest.mark.parametrize(
    "vector",
    [
        "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
        "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
        "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
    ],
)
def test_philox_gives_the_published_answers(path, vector):
    words = [int(word, 16) for word in vector.split()]
    block, draw_number, seed, *answer = (a | b << 32 for a, b in zip(words[::2], words[1::2]))
    assert _random.philox(path, seed, draw_number, block) == tuple(answer)
    assert np.ravel(reference.philox(seed, draw_number, [block])).tolist() == words[6:]


@pytest.mark.parametrize("box", BOXES)
@pytest.mark.parametrize("dtype", FLOATS)
def test_normal_is_box_muller_within_a_few_roundings(dtype, box):
    expected = reference.normal(*STREAM, indices(box), dtype)
    np.testing.assert_allclose(draw("normal", dtype, box), expected, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("box", BOXES)
@pytest.mark.parametrize("dtype", FLOATS)
def test_uniform_is_the_top_bits(dtype, box):
    expected = reference.uniform(*STREAM, indices(box), dtype)
    np.testing.assert_array_equal(draw("uniform", dtype, box), expected, strict=True)


@pytest.mark.parametrize("box", BOXES)
@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        (np.int8, -128, 128),
        (np.uint16, 7, 8),
        (np.int32, -5, 2**31),
        (np.int64, -(2**63), 2**63),
        (np.uint64, 0, 2**64),
        (np.uint64, 5, 3 * 2**62),
    ],
)
def test_integers_scale_128_bits(dtype, low, high, box):
    values = draw("integers", dtype, box, low, high).ravel().tolist()
    assert values == reference.integers(*STREAM, indices(box), low, high)


@pytest.mark.parametrize("dtype", FLOATS)
def test_fused_parameters_round_as_array_arithmetic_does(dtype):
    box, shift, scale = BOXES[1], dtype(0.3), dtype(1.7)
    expected = draw("normal", dtype, box) * scale + shift
    assert draw("normal", dtype, box, shift, scale).tobytes() == expected.tobytes()
    expected = np.minimum(draw("uniform", dtype, box) * scale + shift, 1.5)
    assert draw("uniform", dtype, box, shift, scale, 1.5).tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_values_are_pairs_of_the_real_stream(dtype):
    box = (30, 5, 9, 31)
    real = draw("normal", np.finfo(dtype).dtype, (1, 0, 2000, 2000))[0]
    expected = real.view(dtype)[indices(box)] + dtype(1 - 2j)
    np.testing.assert_array_equal(draw("normal", dtype, box, 1 - 2j), expected, strict=True)


@pytest.mark.parametrize("n", [1, 2, 3, 255, 256, 257, 1000, 2**32 + 1, 2**63 - 1])
def test_permutation_is_the_described_network(n):
    start = max(0, n - 600)
    expected = reference.permutation(5, 2**63 + 2, n, range(start, n))
    assert epoch_order(n, start, n, seed=5, epoch=2).tolist() == expected


@pytest.mark.parametrize("n", [0, 1, 2, 255, 256, 257, 4097, 100_000])
def test_permutation_holds_each_number_once_however_it_is_cut(n):
    whole = epoch_order(n, 0, n, seed=1, epoch=0)
    np.testing.assert_array_equal(np.sort(whole), np.arange(n))
    cuts = [0, n // 7, n // 7, n // 2, n]
    parts = [epoch_order(n, a, b, seed=1, epoch=0) for a, b in itertools.pairwise(cuts)]
    np.testing.assert_array_equal(np.concatenate(parts), whole)


def test_bad_shuffles_are_refused():
    with pytest.raises(ValueError, match="outside the permutation"):
        epoch_order(5, 3, 6, seed=0, epoch=0)
    with pytest.raises(ValueError, match="seed=-1"):
        epoch_order(5, 0, 5, seed=-1, epoch=0)
    with pytest.raises(ValueError, match="epoch=-1"):
        epoch_order(5, 0, 5, seed=0, epoch=-1)


# Users' results rest on these. A failure here is never fixed by changing the digest.
@pytest.mark.parametrize(
    ("kind", "dtype", "parameters", "digest"),
    [
        ("normal", "float32", (), "c29213a361836b1d"),
        ("normal", "float64", (), "d3e318a4cff43b13"),
        ("normal", "float32", (0.3, 1.7), "bc598cab4d2fdba9"),
        ("normal", "float64", (0.3, 1.7), "0484ec65263819dd"),
        ("uniform", "float32", (-0.3, 1.7, 1.4), "33bd9c638f3bf518"),
        ("uniform", "float64", (-0.3, 1.7, 1.4), "a8d66d3a65d5f26f"),
        ("integers", "int64", (-5, 3 * 2**61), "8f96e70b4c3b08cf"),
        ("permutation", "int64", (2**18 + 5,), "044489267c3fdea3"),
    ],
)
def test_streams_are_frozen(kind, dtype, parameters, digest):
    values = draw(kind, dtype, (1, 0, 2**18, 2**18), *parameters)
    assert hashlib.sha256(values.tobytes()).hexdigest()[:16] == digest
