"""The CPU engine against NumPy: every ufunc's bits, and sums in every arrangement of axes."""

import functools
import itertools
import math

import numpy as np
import pytest

import distkit as dk
from distkit.engine.fusion import cpu, sizes, steps
from distkit.engine.fusion.scheduler import is_pending
from distkit.engine.kernels import _random

UFUNCS = sorted(
    {f for f in vars(np).values() if isinstance(f, np.ufunc) and f.nout == 1 and not f.signature}
    - {np.isnat},
    key=str,
)
SPECIAL = [0.0, -0.0, 1, -1, 2, 0.5, np.inf, -np.inf, np.nan, 1e-40, 3e38]
VIEWS = [
    lambda a: a,
    lambda a: a[1:, 2:-1],
    lambda a: a[:, ::2],
    lambda a: a[::-1, ::-1],
    lambda a: a.T,
    lambda a: a[:, :3],
]


@pytest.fixture(autouse=True)
def every_size(monkeypatch):
    monkeypatch.setattr(sizes, "LARGE", 0)
    with dk.init("cpu", set_default=False), np.errstate(all="ignore"):
        yield


@pytest.fixture(params=_random.paths())
def path(request, monkeypatch):
    monkeypatch.setattr(cpu, "cpu_kernel", lambda: request.param)


def values(rng, dtype, shape=(5, 150)):
    if np.dtype(dtype).kind == "c":
        parts = values(rng, np.finfo(dtype).dtype, (*shape, 2))
        return parts.view(dtype)[..., 0]
    if np.dtype(dtype).kind != "f":
        return rng.integers(-5, 6, shape).astype(dtype)
    plain = rng.normal(size=shape) * 3
    return np.where(rng.random(shape) < 0.2, rng.choice(SPECIAL, shape), plain).astype(dtype)


def assert_same_bits(x, expected, *about):
    """But for which NaN comes out where two meet, which NumPy's own loops do not agree on."""
    found, expected = x.numpy(), np.ascontiguousarray(expected)
    assert found.dtype == expected.dtype, about
    if found.dtype.kind in "fc":
        found, expected = (a.view(a.real.dtype) for a in (found, expected))
        found, expected = (np.where(np.isnan(a), np.nan, a) for a in (found, expected))
    assert found.tobytes() == expected.tobytes(), about


def as_numpy_computes_it(ufunc, *operands):
    """Into a C-ordered array, as distkit asks it to. None if it refuses."""
    try:
        first = ufunc(*operands)
    except (TypeError, ValueError):
        return None
    return ufunc(*operands, out=np.empty(first.shape, first.dtype))


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "c8", "c16", "i4", "i8", "u1", "?"])
def test_every_ufunc_has_numpys_bits(dtype):
    rng, deferred = np.random.default_rng(0), 0
    a, b = values(rng, dtype), values(rng, dtype)
    x, y = dk.tensor(a), dk.tensor(b)
    for ufunc, view in itertools.product(UFUNCS, VIEWS):
        seconds = [(view(b), view(y)), (view(b)[:, :1], view(y)[:, :1]), (2, 2), (0.5, 0.5)]
        for second in [((), ())] if ufunc.nin == 1 else [((p,), (q,)) for p, q in seconds]:
            expected = as_numpy_computes_it(ufunc, view(a), *second[0])
            if expected is not None:
                result = ufunc(view(x), *second[1])
                deferred += is_pending(result._data)
                assert_same_bits(result, expected, ufunc, VIEWS.index(view), second[0])
    assert deferred > 200


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_arithmetic_at_every_length(path, dtype):
    def program(xp, a, b):
        shared = a * b - 1.5
        return -abs(2 / shared) + shared * shared + (b - (a + a)) ** 2 - xp.sqrt(shared) / a

    rng = np.random.default_rng(1)
    for length in (*range(1, 36), 63, 64, 65, 127, 129, 511, 513, 1500):
        a, b = values(rng, dtype, (2, length))
        assert_same_bits(program(dk, dk.tensor(a), dk.tensor(b)), program(np, a, b), length)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rows_of_every_length_are_read_and_written_where_they_lie(path, dtype):
    def program(xp, u, column):
        sides = u[2:, 1:-1] + u[:-2, 1:-1]
        u[1:-1, 1:-1] = sides * column - (u[1:-1, 2:] - u[1:-1, :-2]) * sides
        u[:, 1:] += column[:1]
        return xp.where(u[1:-1, 1:] > column, u[2:, :-1] * 2, column) + u[:-2, 1:]

    rng = np.random.default_rng(4)
    for length in (*range(3, 40, 3), 58, 59, 64, 67, 122, 123, 128, 131, 182, 243, 258, 515, 1100):
        a, column = values(rng, dtype, (21, length)), values(rng, dtype, (19, 1))
        x = dk.tensor(a)
        assert_same_bits(program(dk, x, dk.tensor(column)), program(np, a, column), length)
        assert_same_bits(x, a, length)


@pytest.mark.parametrize("shape", [(9001, 127), (1001, 1101)])
def test_an_output_too_large_for_the_caches(path, shape):
    a = np.random.default_rng(6).normal(size=shape)
    x, target, expected = dk.tensor(a), dk.zeros(shape), np.zeros(shape)
    assert_same_bits(x[:, 1:] * 3 - x[:, :-1], a[:, 1:] * 3 - a[:, :-1])
    target[1:, 1:-1], expected[1:, 1:-1] = x[1:, 2:] * 3 - 1, a[1:, 2:] * 3 - 1
    assert_same_bits(target, expected)


def test_errors_are_blamed_on_their_steps_in_rows_with_gaps(path):
    a = np.ones((40, 131))
    a[33, 129], a[2, 1], a[:, 0] = 0, 1e308, -1
    x = dk.tensor(a)[:, 1:]
    with np.errstate(all="warn", under="ignore"), pytest.warns(RuntimeWarning) as heard:
        (1 / dk.sqrt(x) + x * 10).numpy()
    assert sorted(str(each.message).split(" encountered in ") for each in heard) == [
        ["divide by zero", "divide"],
        ["overflow", "multiply"],
    ]


def test_long_programs_share_scratch_memory_safely(path):
    rng = np.random.default_rng(5)
    ufuncs = [np.add, np.subtract, np.multiply] * 3 + [np.maximum, np.divide]
    for length in (5, 70, 190, 1500) * 8:
        arrays = [values(rng, dtype, (7, length + 1)) for dtype in rng.choice(["f4", "f8"], 3)]
        pairs = [(dk.tensor(a)[:, 1:], a[:, 1:]) for a in arrays]
        for _ in range(40):
            ufunc, other = ufuncs[rng.integers(len(ufuncs))], pairs[rng.integers(len(pairs))]
            pairs.append(tuple(map(ufunc, *[pairs[-1], other][:: rng.choice([1, -1])])))
        assert_same_bits(*pairs[-1], length)


def test_it_is_said_once_that_numpys_loops_are_out_of_reach(monkeypatch):
    monkeypatch.setattr(steps, "_numpy_loop", lambda *_: (0, None))
    monkeypatch.setattr(steps, "_has_loops", functools.cache(steps._has_loops.__wrapped__))
    kinds = (np.dtype("f4"),) * 2
    with pytest.warns(UserWarning, match="cannot fuse") as heard:
        found = [steps.ufunc_step.__wrapped__(f, kinds, False) for f in (np.add, np.hypot)]
    assert found == [None, None] and len(heard) == 1


def test_casts_choices_and_bounds(path):
    rng, dtypes = np.random.default_rng(2), ["?", "u1", "i2", "i4", "i8", "f4", "f8", "c16"]
    for first, second in itertools.product(dtypes, repeat=2):
        a, b = values(rng, first), values(rng, second)
        x, y = dk.tensor(a), dk.tensor(b)
        assert_same_bits(x * y[:, :1], a * b[:, :1], first, second)
        assert_same_bits(dk.where(x, y, 3), np.where(a, b, 3), first, second)
        assert_same_bits(dk.where(x[:, :1], 1.5, y), np.where(a[:, :1], 1.5, b), first, second)
        assert_same_bits(dk.where(x > 0, x, y), np.where(a > 0, a, b), first, second)
        assert_same_bits(dk.clip(y, 0, 2), np.clip(b, 0, 2), second)


SHAPES = [(70_001,), (3000, 3), (3, 3000), (130, 70), (9, 40, 17), (40, 2, 300), (1, 5, 1, 700)]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_sum_is_the_same_finished_or_not_and_on_every_path(shape, dtype, monkeypatch):
    rng = np.random.default_rng(3)
    a = rng.normal(size=[length + 1 for length in shape]).astype(dtype)
    box, row = tuple(slice(1, None) for _ in shape), rng.normal(size=shape[-1]).astype(dtype)
    x, products = dk.tensor(a), a[box] * row
    for count in range(1, len(shape) + 1):
        for axes in itertools.combinations(range(len(shape)), count):
            found = dk.tensor(products).sum(axes).numpy()
            terms = math.prod(shape[axis] for axis in axes)
            exact = products.sum(axes, np.longdouble)
            assert np.abs(found - exact).max() <= 30 * np.finfo(dtype).eps * math.sqrt(terms)
            for path in _random.paths():
                monkeypatch.setattr(cpu, "cpu_kernel", lambda path=path: path)
                assert_same_bits((x[box] * dk.tensor(row)).sum(axes).reshape(-1), found.reshape(-1))
