"""Random ops on every mesh. The streams themselves are tested in tests/kernels."""

import copy
import hashlib
import json

import numpy as np
import pytest

import distkit as dk
from distkit.core import generator as generators
from support import reference

SHAPE = (7, 5, 3)
REALS = ["float16", "float32", "float64"]
INEXACT = [*REALS, "complex64", "complex128"]
# Uneven and empty shards on each axis.
CUTS = [(0, (2, 0, 4, 1)), (1, (0, 1, 4)), (2, (1, 1, 0, 1, 0))]

DRAWS = {
    **{f"normal {d}": (dk.normal, (0.3, 1.7), d) for d in INEXACT},
    **{f"uniform {d}": (dk.uniform, (-0.3, 1.7), d) for d in REALS},
    **{f"integers {d}": (dk.integers, (-5, 99), d) for d in ("int8", "int64")},
}


def fresh():
    return dk.Generator(11)


def cut(array, axis=0, counts=(2, 0, 4, 1)):
    return dk.split_data(array, batch_axis=axis, counts=counts)


def assert_same_bits(tensor, expected):
    actual = tensor.numpy()
    expected = expected.numpy() if isinstance(expected, dk.Tensor) else expected
    np.testing.assert_array_equal(actual, expected, strict=True)
    assert actual.tobytes() == expected.tobytes()


def index(shape=SHAPE):
    return np.arange(np.prod(shape), dtype=np.uint64).reshape(shape)


def test_successive_draws_are_the_documented_streams():
    options = {"split": 1, "generator": fresh()}
    z = dk.normal(shape=SHAPE, **options).numpy()
    np.testing.assert_allclose(z, reference.normal(11, 0, index(), np.float64), rtol=1e-14)
    u = dk.uniform(shape=SHAPE, **options)
    assert_same_bits(u, reference.uniform(11, 1, index(), np.float64))
    k = dk.integers(-3, 1000, SHAPE, **options)
    assert k.dtype == np.int64
    assert k.numpy().ravel().tolist() == reference.integers(11, 2, index(), -3, 1000)
    order = dk.permutation(40, split=0, generator=options["generator"])
    assert order.dtype == np.int64
    assert order.tolist() == reference.permutation(11, 3, 40, range(40))


def test_every_dtype_is_frozen():
    """Users' results rest on this. A failure here is never fixed by changing the digest."""
    generator, digest = fresh(), hashlib.sha256()
    for draw, parameters, dtype in DRAWS.values():
        x = draw(*parameters, 4001, dtype=dtype, split=0, generator=generator)
        digest.update(x.numpy().tobytes())
    assert digest.hexdigest()[:16] == "3ab2bb94de96ae6c"


@pytest.mark.parametrize("name", DRAWS)
def test_values_do_not_depend_on_the_split(name):
    draw, parameters, dtype = DRAWS[name]
    whole = draw(*parameters, SHAPE, dtype=dtype, generator=fresh())
    assert (whole.split, whole.shape, whole.dtype) == (None, SHAPE, dtype)
    for axis, counts in CUTS:
        x = draw(*parameters, size=SHAPE, dtype=dtype, split=axis - 3, generator=fresh())
        assert (x.split, len(x.counts)) == (axis, x.mesh.num_shards)
        assert_same_bits(x, whole)
        out = cut(np.zeros(SHAPE, dtype), axis, counts)
        assert draw(*parameters, out=out, generator=fresh()) is out
        assert out.counts == counts
        assert_same_bits(out, whole)


@pytest.mark.parametrize("name", DRAWS)
def test_tensor_parameters_give_the_bits_of_scalars(name):
    draw, (a, b), dtype = DRAWS[name]
    expected = draw(a, b, SHAPE, dtype=dtype, generator=fresh())
    for parameters in [
        (cut(np.full(SHAPE, a)), b),
        (a, cut(np.full((5, 1), b), 0, (0, 1, 4))),
        (np.full(3, a), cut(np.full(SHAPE, b), *CUTS[2])),
        (cut(np.full(SHAPE, a), *CUTS[1]), cut(np.full((7, 1, 1), b))),
        (dk.tensor(a), np.array(b)),
    ]:
        assert_same_bits(draw(*parameters, SHAPE, dtype=dtype, generator=fresh()), expected)


@pytest.mark.parametrize("name", DRAWS)
def test_no_axes_and_no_elements(name):
    draw, (a, b), dtype = DRAWS[name]
    first = draw(a, b, 1, dtype=dtype, generator=fresh()).numpy().reshape(())
    assert_same_bits(draw(a, b, dtype=dtype, generator=fresh()), first)
    assert_same_bits(draw(np.array(a), np.array(b), dtype=dtype, generator=fresh()), first)
    for shape, axis in [((0, 3), 0), ((0, 3), 1), ((2, 0), 0)]:
        assert draw(a, [b], shape, dtype=dtype, split=axis).numpy().shape == shape


def test_parameters_broadcast_and_lend_their_layout():
    mean, std = np.arange(7.0).reshape(7, 1), np.array([0.0, 1.0, 2.5])
    x = dk.normal(cut(mean), std, generator=fresh())
    assert (x.shape, x.split, x.counts) == ((7, 3), 0, (2, 0, 4, 1))
    assert_same_bits(x, dk.normal(shape=(7, 3), generator=fresh()).numpy() * std + mean)
    assert dk.normal(cut(mean), shape=(2, 7, 3)).split == 1
    assert dk.normal(cut(mean), std, split=1).split == 1
    out = dk.empty((7, 3))
    assert dk.normal(cut(mean), std, split=1, out=out, generator=fresh()).split is None
    assert_same_bits(out, x)


@pytest.mark.parametrize(
    ("mean", "std", "dtype"),
    [
        (0, 1, "float64"),
        (np.zeros(2, "f4"), 1.0, "float32"),
        (np.zeros(2, "f4"), np.ones(2), "float64"),
        (np.zeros(2, "i2"), np.ones(2, "f2"), "float16"),
        (np.zeros(2, "i2"), 1, "float64"),
        (np.float32(0), 1, "float32"),
        (1j, 1, "complex128"),
        (1j, np.ones(2, "f4"), "complex64"),
        (np.zeros(2, "c8"), 1.0, "complex64"),
    ],
)
def test_the_dtype_follows_the_array_parameters(mean, std, dtype):
    assert dk.normal(mean, std, shape=2, split=0).dtype == dtype


def test_complex_noise_has_half_the_variance_in_each_part():
    z = dk.normal(3 - 2j, 2.0, 40_000, split=0, generator=fresh())
    assert_same_bits(dk.normal(np.array([3 - 2j]), [2.0], 40_000, generator=fresh()), z)
    parts = np.stack([z.numpy().real, z.numpy().imag])
    np.testing.assert_allclose(parts.mean(axis=1), [3, -2], atol=0.03)
    np.testing.assert_allclose(np.cov(parts), [[2, 0], [0, 2]], atol=0.06)


@pytest.mark.parametrize("mean", [-0.0, complex(-0.0, -0.0)])
def test_even_signed_zeros_agree_between_scalars_and_tensors(mean):
    expected = dk.normal(mean, 0.0, 20, generator=fresh())
    for parameters in (([mean], 0.0), (mean, [0.0])):
        assert_same_bits(dk.normal(*parameters, 20, generator=fresh()), expected)


def test_out_is_filled_in_place():
    out = dk.empty((7, 3), dtype="float32", split=0)
    address = out.data_ptr()
    assert out.normal_(1.0, 2.0) is out
    dk.normal(dk.zeros(3, dtype="float32").requires_grad_(), out=out)
    assert out.requires_grad
    dk.uniform(out=out)
    assert not out.requires_grad
    assert out.data_ptr() == address


def test_out_may_be_a_parameter_and_changes_no_other_tensor():
    values = np.arange(1.0, 8.0)
    x = cut(values)
    dk.normal(x, x, out=x, generator=fresh())
    assert_same_bits(x, dk.normal(values, values, generator=fresh()))
    x = cut(values)
    other = dk.asarray(x, copy=True)
    x.normal_()
    assert_same_bits(other, values)


def test_out_may_be_a_plain_array():
    out = np.zeros((4, 6), np.float32)[:, ::2]
    assert dk.normal(out=out, generator=fresh()) is out
    assert_same_bits(dk.normal(shape=(4, 3), dtype="float32", generator=fresh()), out)


@pytest.mark.parametrize("into_out", [False, True])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_normal_gradients(dtype, into_out):
    rng = np.random.default_rng(0)
    probe = rng.normal(size=(7, 3, 2)).view("c16")[..., 0]
    probe = probe if dtype == "complex128" else probe.real.copy()
    mean = cut(np.ones((7, 1), dtype)).requires_grad_()
    std = dk.tensor([0.0, 1.0, 2.5], requires_grad=True)
    out = dk.empty((7, 3), dtype=dtype, split=1) if into_out else None
    dk.normal(mean, std, out=out, generator=fresh()).backward(probe)
    noise = dk.normal(shape=(7, 3), dtype=dtype, generator=fresh()).numpy()
    assert mean.grad.counts == mean.counts
    np.testing.assert_allclose(mean.grad.numpy(), probe.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(std.grad.numpy(), (probe * noise.conj()).real.sum(axis=0))


@pytest.mark.parametrize("draw", [dk.normal, dk.uniform])
def test_gradients_match_finite_differences(draw):
    def loss(a, b):
        return (draw(a, b, (7, 3), split=0, generator=fresh()) ** 2).sum()

    a, b = dk.tensor(0.5, requires_grad=True), dk.tensor(2.0, requires_grad=True)
    loss(a, b).backward()
    assert a.grad.item() == pytest.approx((loss(0.501, 2) - loss(0.499, 2)).item() / 0.002)
    assert b.grad.item() == pytest.approx((loss(0.5, 2.001) - loss(0.5, 1.999)).item() / 0.002)


def test_gradients_have_their_parameters_dtype():
    mean = cut(np.zeros(7, np.float16)).requires_grad_()
    std = dk.tensor(1.0, requires_grad=True)
    z = dk.normal(mean, std, dtype="float32")
    z.sum().backward()
    assert_same_bits(mean.grad, np.ones(7, np.float16))
    assert std.grad.dtype == np.float64
    assert std.grad.item() == pytest.approx(z.numpy().sum(), abs=1e-5)


@pytest.mark.parametrize("dtype", REALS)
@pytest.mark.parametrize("wrap", [float, np.atleast_1d])
def test_uniform_never_returns_high(dtype, wrap):
    step = float(np.finfo(dtype).eps)
    x = dk.uniform(wrap(1.0), wrap(1 + 2 * step), 500, dtype=dtype, split=0)
    assert set(x.tolist()) == {1.0, 1 + step}


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "int64", "uint64"])
def test_integers_take_the_whole_range_of_a_dtype(dtype):
    low, top = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    expected = reference.integers(11, 0, index(50), low, top + 1)
    for bound in (low, np.full(50, low, dtype)):
        x = dk.integers(bound, top + 1, 50, dtype=dtype, split=0, generator=fresh())
        assert (x.dtype, x.tolist()) == (dtype, expected)


def test_integers_with_a_range_for_each_element():
    highs = [1, 2, 1000, 2**32 + 1, 2**62 + 12345, 2**63 - 1, 7]
    x = dk.integers(-(2**62), cut(np.array(highs)), generator=fresh())
    expected = [reference.integers(11, 0, [i], -(2**62), high)[0] for i, high in enumerate(highs)]
    assert x.tolist() == expected
    assert set(dk.integers(3, shape=200, generator=fresh()).tolist()) == {0, 1, 2}


@pytest.mark.parametrize("n", [0, 1, 2, 256])
def test_permutation(n):
    whole = dk.permutation(n, generator=fresh())
    assert sorted(whole.tolist()) == list(range(n))
    assert_same_bits(dk.permutation(n, split=0, generator=fresh()), whole)
    out = cut(np.zeros(n, np.uint8), 0, (n // 3, 0, n - n // 3))
    assert dk.permutation(n, out=out, generator=fresh()).tolist() == whole.tolist()


NEGATIVE_AT_THE_END = np.array([1.0] * 6 + [-1e-300])


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda out: dk.normal(shape=7, size=7, out=out), TypeError, "alias"),
        (lambda out: dk.normal(shape=8, out=out), ValueError, r"\(8,\), but out"),
        (lambda out: dk.normal(dtype="float64", out=out), ValueError, "out has dtype float32"),
        (lambda out: dk.normal(np.zeros((2, 7)), out=out), ValueError, "cannot broadcast"),
        (lambda out: dk.normal(1j, out=out), ValueError, "complex mean"),
        (lambda out: dk.normal(0, 1j, out=out), TypeError, "std must be real"),
        (lambda out: dk.normal(0, -1, out=out), ValueError, "negative, but got -1"),
        (lambda out: dk.normal(0, NEGATIVE_AT_THE_END, out=out), ValueError, "negative"),
        (lambda out: dk.normal(0, cut(NEGATIVE_AT_THE_END), out=out), ValueError, "negative"),
        (lambda out: dk.normal(out=out.astype("int32")), ValueError, "cannot hold"),
        (lambda out: dk.normal(out=out.copy().requires_grad_()), RuntimeError, "leaf"),
        (lambda out: dk.normal(out, out=np.zeros(7)), TypeError, "plain array"),
        (lambda out: dk.normal(out=[0.0]), TypeError, "out must be"),
        (lambda out: dk.normal(dtype="int32"), TypeError, "cannot hold"),
        (lambda out: dk.normal(shape=(-1, 2)), ValueError, "negative dim"),
        (lambda out: dk.normal(shape=3, split=1), np.exceptions.AxisError, "axis 1"),
        (lambda out: dk.normal(generator=np.random.default_rng()), TypeError, "dk.Generator"),
        (lambda out: dk.uniform(1, 1, out=out), ValueError, "below high"),
        (lambda out: dk.uniform(1, 1 + 1e-9, out=out), ValueError, "below high in float32"),
        (lambda out: dk.uniform(0, cut(NEGATIVE_AT_THE_END), out=out), ValueError, "below high"),
        (lambda out: dk.uniform(-3e38, 3e38, out=out), OverflowError, "finite"),
        (lambda out: dk.uniform([np.nan], out=out), OverflowError, "finite"),
        (lambda out: dk.uniform(1j, out=out), TypeError, "low must be real"),
        (lambda out: dk.integers(0, 5, out=out), ValueError, "cannot hold"),
        (lambda out: dk.integers(0, 5.5), TypeError, "high must be an integer"),
        (lambda out: dk.integers(5, 5), ValueError, "below high"),
        (lambda out: dk.integers(cut(np.arange(7)), 6), ValueError, "below high"),
        (lambda out: dk.integers(0, 257, dtype="uint8"), ValueError, "high <= 256"),
        (lambda out: dk.integers([-1], 5, dtype="uint8"), ValueError, "low >= 0"),
        (lambda out: dk.integers(0, 2**70), ValueError, "int64 needs"),
        (lambda out: dk.permutation(-1), ValueError, "negative"),
        (lambda out: dk.permutation([1, 2]), TypeError, "to shuffle"),
        (lambda out: dk.permutation(6, out=out), ValueError, "but out"),
        (lambda out: dk.permutation(6, size=5), ValueError, r"shape is \(6,\)"),
        (lambda out: dk.permutation(257, dtype="uint8"), ValueError, "too large"),
        (lambda out: dk.seed(-1), ValueError, "seed must be between"),
        (lambda out: dk.seed(1.5), TypeError, "seed must be an integer"),
    ],
)
def test_a_refused_call_changes_nothing(call, error, text):
    values = np.arange(7, dtype=np.float32)
    out, state = cut(values), dk.get_generator().state
    with pytest.raises(error, match=text):
        call(out)
    assert dk.get_generator().state == state
    assert_same_bits(out, values)


def test_seed_resets_the_default_generator():
    default = dk.get_generator()
    dk.seed(11)
    first, second = dk.normal(shape=7, split=0), dk.normal(shape=7, split=0)
    assert dk.get_generator() is default
    assert not (first.numpy() == second.numpy()).any()
    assert_same_bits(dk.normal(shape=7, generator=fresh()), first)
    assert default.state == {"seed": 11, "draws": 2}


def test_state_goes_through_json():
    one, other = dk.Generator(np.uint64(2**64 - 1)), dk.Generator(0)
    dk.uniform(generator=one)
    other.state = json.loads(json.dumps(one.state))
    assert_same_bits(dk.normal(shape=7, generator=other), dk.normal(shape=7, generator=one))
    for bad in ({"seed": 1}, {"seed": 1, "draws": -1}, {"seed": 2**64, "draws": 0}):
        with pytest.raises(ValueError, match=r"seed|draws"):
            other.state = bad
    assert other.state == one.state


def test_snapshots_cover_copied_generators():
    twin = copy.deepcopy(fresh())
    states = generators.snapshot()
    dk.normal(generator=twin)
    generators.restore(states)
    assert twin.state == fresh().state
