"""Random chains of ops, each runnable on NumPy, distkit and PyTorch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import distkit as dk
from support.arrays import random_counts

DTYPES = ["bool", "int8", "uint16", "int64", "float16", "float32", "float64", "complex128"]


class Step(NamedTuple):
    """`run(lib, x, *others)` with `lib` NumPy or distkit. Without `torch`, it only moves values."""

    text: str
    run: Callable
    others: tuple = ()
    torch: Callable | None = None


def random_array(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind in "biu":
        return np.asarray(rng.integers(0 if dtype.kind != "i" else -4, 5, shape)).astype(dtype)
    values = rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype.kind == "c" else 0)
    return np.asarray(values).astype(dtype)


def random_shape(rng):
    return tuple(int(n) for n in rng.choice([0, 1, 2, 3, 4, 5, 6, 7, 5, 6, 9], rng.integers(1, 4)))


def pick(rng, options):
    return options[rng.integers(len(options))]


def an_axis(rng, a):
    """Now and then out of range, to compare errors."""
    return int(rng.integers(-a.ndim, a.ndim + (rng.random() < 0.1))) if a.ndim else 0


def a_slice(rng, n):
    start, stop = (pick(rng, [None, None, int(rng.integers(-n - 1, n + 2))]) for _ in range(2))
    return slice(start, stop, pick(rng, [None, None, 1, 2, 3, -1, -1, -2]))


def an_index(rng, shape, arrays):
    """Index arrays are returned apart, as numbered stand-ins, so that they can be split too."""
    entries, others, axis = [], [], 0
    points = pick(rng, [(3,), (7,), (2, 3), (0,), (5, 1)])
    while axis < len(shape) and rng.random() < 0.85:
        n = shape[axis]
        kind = pick(rng, ["slice", "slice", "int", "none"] + ["array", "array", "mask"] * arrays)
        if kind == "array":
            reach = n + (rng.random() < 0.05)
            others.append(rng.integers(-n, max(reach, 1), points[rng.integers(len(points)) :]))
        elif kind == "mask":
            others.append(rng.random(shape[axis : axis + rng.integers(1, 3)]) < 0.6)
        plain = {"slice": a_slice(rng, n), "int": int(rng.integers(-n, n + 1)), "none": None}
        entries.append(plain.get(kind, [len(others) - 1]))
        axis += others[-1].ndim if kind == "mask" else kind != "none"
        if rng.random() < 0.1 and ... not in entries and axis < len(shape):
            entries.append(...)
            axis = len(shape) - 1
            entries.append(a_slice(rng, shape[-1]))
            break
    return entries, tuple(others)


def filled(entries, arrays):
    return tuple(arrays[entry[0]] if isinstance(entry, list) else entry for entry in entries)


def getitem(rng, a):
    entries, others = an_index(rng, a.shape, rng.random() < 0.6)
    return Step(f"x[{entries}] {others}", lambda _, x, *o: x[filled(entries, o)], others)


def setitem(rng, a):
    entries, others = an_index(rng, a.shape, rng.random() < 0.6)
    try:
        shape = a[filled(entries, others)].shape
    except IndexError:
        shape = ()
    value = random_array(rng, broadcastable(rng, shape), a.dtype)

    def run(xp, x, v, *o):
        x = xp.copy(x)
        x[filled(entries, o)] = v
        return x

    return Step(f"x[{entries}] = {value.shape} {others}", run, (value, *others))


def broadcastable(rng, shape):
    if rng.random() < 0.5:
        return shape
    return tuple(n if rng.random() < 0.7 else 1 for n in shape[rng.integers(len(shape) + 1) :])


def reshape(rng, a):
    rest, shape = a.size, []
    for _ in range(rng.integers(3)):
        shape.append(pick(rng, [n for n in range(1, max(rest, 3) + 1) if rest % n == 0]))
        rest //= shape[-1]
    shape.insert(rng.integers(len(shape) + 1), pick(rng, [rest, rest, -1, -1, -1, rest + 1]))
    return Step(f"reshape {shape}", lambda lib, x: lib.reshape(x, shape))


def rearrange(rng, a):
    axis, other, shift = an_axis(rng, a), an_axis(rng, a), int(rng.integers(-9, 9))
    name, *args = pick(
        rng,
        [
            ("transpose", rng.permutation(a.ndim).tolist()),
            ("moveaxis", axis, other),
            ("expand_dims", axis),
            ("squeeze",),
            ("flip", pick(rng, [None, axis])),
            ("roll", shift, pick(rng, [None, axis])),
            ("roll", (shift, 2), (axis, other)),
            ("broadcast_to", (2, *(3 if n == 1 else n for n in a.shape))),
        ],
    )
    return Step(f"{name}{args}", lambda lib, x: getattr(lib, name)(x, *args))


def pad(rng, a):
    mode = pick(rng, ["constant", "edge", "reflect", "wrap", "symmetric"])
    widths = (rng.integers(0, 8, (a.ndim, 2)) * (rng.random((a.ndim, 1)) < 0.6)).tolist() or 0
    return Step(f"pad {widths} {mode}", lambda lib, x: lib.pad(x, widths, mode))


def join(rng, a):
    axis, name = an_axis(rng, a), pick(rng, ["concat", "stack"])
    shape = list(a.shape)
    if name == "concat" and -a.ndim <= axis < a.ndim:
        shape[axis] = int(rng.integers(5))
    other = random_array(rng, shape, a.dtype)
    return Step(f"{name} {axis}", lambda lib, x, y: getattr(lib, name)([y, x, y], axis), (other,))


def take(rng, a):
    axis = int(rng.integers(max(a.ndim, 1)))
    n = a.shape[axis] if a.ndim else 1
    if not n:
        return getitem(rng, a)
    if rng.random() < 0.5 or not a.ndim:
        index = rng.integers(-n, n, pick(rng, [(4,), (2, 3)]))
        return Step(f"take {axis} {index}", lambda lib, x, i: lib.take(x, i, axis), (index,))
    shape = [
        4 if i == axis else pick(rng, [m, m, 1 if m != 1 else 3]) for i, m in enumerate(a.shape)
    ]
    index = rng.integers(-n, n, shape)
    return Step(
        f"along {axis} {shape}", lambda lib, x, i: lib.take_along_axis(x, i, axis), (index,)
    )


def windows(rng, a):
    axis, size, step = an_axis(rng, a), int(rng.integers(1, 5)), int(rng.integers(1, 4))

    def run(lib, x):
        if lib is dk:
            return dk.sliding_window_view(x, size, axis, step=step)
        view = np.lib.stride_tricks.sliding_window_view(x, size, axis)
        return view[(slice(None),) * (axis % x.ndim) + (slice(None, None, step),)]

    return Step(f"windows {axis} {size} {step}", run)


def resplit(rng, a):
    axis = int(rng.integers(-1, a.ndim))
    counts = random_counts(rng, a.shape[axis]) if axis >= 0 else None

    def run(lib, x):
        if lib is np:
            return x
        return dk.gather(x) if axis < 0 else dk.split_data(x, batch_axis=axis, counts=counts)

    return Step(f"resplit {axis} {counts}", run)


def unary(rng, a):
    name = pick(rng, ["negative", "sin", "tanh", "absolute", "conj", "square", "real"])
    return Step(name, lambda lib, x: getattr(lib, name)(x), (), lambda t, x: getattr(t, name)(x))


def binary(rng, a):
    name = pick(rng, ["add", "subtract", "multiply"] + ["maximum"] * (a.dtype.kind != "c"))
    shape = broadcastable(rng, a.shape) if rng.random() < 0.8 else (2, *a.shape)
    dtype = a.dtype if a.dtype in ("float64", "complex128") else pick(rng, DTYPES[:-1])
    way = pick(rng, [1, -1])

    def run(lib, *operands):
        return getattr(lib, name)(*operands[::way])

    return Step(f"{name} {shape} {dtype} {way}", run, (random_array(rng, shape, dtype),), run)


def reduce(rng, a):
    names = ["sum", "mean", "var", "any", "all"]
    name = pick(rng, names + ["max", "min", "argmax", "argmin"] * (a.dtype.kind != "c"))
    axis = pick(rng, [None, an_axis(rng, a), an_axis(rng, a)]) if a.ndim else None
    if a.ndim > 1 and rng.random() < 0.2 and not name.startswith("arg"):
        axis = (0, -1)
    keep = bool(rng.integers(2))

    def in_torch(t, x):
        options = {"correction": 0} if name == "var" else {}
        fn = getattr(t, {"max": "amax", "min": "amin"}.get(name, name))
        return fn(x, dim=axis, keepdim=keep, **options)

    def run(lib, x):
        return getattr(lib, name)(x, axis=axis, keepdims=keep)

    return Step(f"{name} {axis} {keep}", run, (), in_torch)


def cumsum(rng, a):
    axis = an_axis(rng, a)

    def in_torch(t, x):
        return t.cumsum(t.atleast_1d(x), axis)

    return Step(f"cumsum {axis}", lambda lib, x: lib.cumsum(x, axis), (), in_torch)


def product(rng, a):
    if rng.random() < 0.4 and a.ndim:
        mine = rng.permutation(a.ndim)[: rng.integers(3)].tolist()
        other = random_array(rng, [3, *(a.shape[i] for i in mine)][::-1], a.dtype)
        axes = (mine, list(range(len(mine)))[::-1])

        def contract(lib, x, y):
            return lib.tensordot(x, y, axes)

        return Step(f"tensordot {axes}", contract, (other,), contract)
    way = pick(rng, [1, -1])
    inner = a.shape[-1 if way > 0 or a.ndim < 2 else -2] if a.ndim else 1
    matrix = (inner, 4)[::way]
    shape = pick(rng, [(inner,), matrix, matrix, (*broadcastable(rng, a.shape[:-2]), *matrix)])
    shape = (2, *[1] * max(a.ndim - 2, 0), *matrix) if rng.random() < 0.15 else shape

    def run(lib, *operands):
        return lib.matmul(*operands[::way])

    return Step(f"matmul {shape} {way}", run, (random_array(rng, shape, a.dtype),), run)


MOVEMENTS = [
    getitem,
    getitem,
    setitem,
    setitem,
    reshape,
    rearrange,
    pad,
    join,
    take,
    windows,
    resplit,
]
ARITHMETIC = [unary, binary, binary, reduce, reduce, cumsum, product, product]


def random_chain(rng, dtypes, makers, length=4):
    """A start, and steps that NumPy accepts on it, with results that stay small and floating."""
    start = a = random_array(rng, random_shape(rng), pick(rng, dtypes))
    steps = []
    for _ in range(length * 3):
        step = pick(rng, makers)(rng, a)
        try:
            result = np.asarray(step.run(np, a, *step.others))
        except (ValueError, IndexError, TypeError):
            continue
        fits = 0 < result.size <= 3000 and result.ndim <= 5 and result.dtype.kind in "fc"
        if fits and np.isfinite(result).all() and len(steps) < length:
            steps.append(step)
            a = result
    return start, steps


def run_in_torch(torch, step, x, others):
    """A movement is done by finding, with NumPy, where each element of its result comes from."""
    if step.torch:
        return step.torch(torch, x, *others)
    values, labelled = [x.new_zeros(1)], []
    for operand in (x, *others):
        if operand.is_floating_point() or operand.is_complex():
            first = sum(map(len, values))
            labelled.append(np.arange(first, first + operand.numel()).reshape(operand.shape))
            values.append(operand.reshape(-1))
        else:
            labelled.append(operand.numpy())
    return torch.cat(values)[torch.as_tensor(np.array(step.run(np, *labelled)))]
