"""The calls of small_calls.py, and the process that times them for one contender.

That process may import an older distkit, so this module uses public names only.
"""

import itertools
import json
import sys
from functools import partial

import numpy as np

import distkit as dk
from harness.counting import python_calls
from harness.timing import Alone, calls_to_fill, seconds_per_call

ROWS, COLUMNS, RATE = 32, 16, 0.01
STEP = "one-layer SGD step"
ELEMENTS = "a[i, j] -= a[i, k] * a[k, j]"
OPS = {
    "x + bias": lambda xp, x, w, bias: x + bias,
    "x.sum(axis=1)": lambda xp, x, w, bias: x.sum(axis=1),
    "x @ w": lambda xp, x, w, bias: x @ w,
    "x * 2": lambda xp, x, w, bias: x * 2,
    "exp(x)": lambda xp, x, w, bias: xp.exp(x),
    "maximum(x, 0)": lambda xp, x, w, bias: xp.maximum(x, 0),
    "x.mean()": lambda xp, x, w, bias: x.mean(),
    "x.max(axis=0)": lambda xp, x, w, bias: x.max(axis=0),
    "x.T": lambda xp, x, w, bias: x.T,
    "x[:, 1:]": lambda xp, x, w, bias: x[:, 1:],
    "x.reshape(-1)": lambda xp, x, w, bias: x.reshape(-1),
    "concatenate([x, x], 1)": lambda xp, x, w, bias: xp.concatenate([x, x], 1),
}


def arrays():
    """`x`, `w`, `bias` and the step's targets."""
    rng = np.random.default_rng(0)
    shapes = (ROWS, COLUMNS), (COLUMNS, COLUMNS), COLUMNS, (ROWS, COLUMNS)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def numpy_step(x, w, bias, y):
    grad = (x @ w + bias - y) * (2 / y.size)
    w -= RATE * (x.T @ grad)
    bias -= RATE * grad.sum(axis=0)
    return w


def distkit_step(x, w, bias, y):
    ((x @ w + bias - y) ** 2).mean().backward()
    with dk.no_grad():
        for parameter in (w, bias):
            parameter -= RATE * parameter.grad
            parameter.grad = None
    return w


def eliminating(a):
    """Each call does the statement once, at the next place of the matrix `a`, without end."""
    places = itertools.cycle(itertools.permutations(range(len(a)), 3))

    def statement():
        i, j, k = next(places)
        a[i, j] -= a[i, k] * a[k, j]
        return a

    return statement


def numpy_calls():
    calls = {name: partial(op, np, *arrays()[:3]) for name, op in OPS.items()}
    calls[ELEMENTS] = eliminating(arrays()[1] / 1000)
    return calls | {STEP: partial(numpy_step, *arrays())}


def distkit_calls():
    """Each is run once here, and must give NumPy's answer."""
    x, w, bias, y = arrays()
    x, y = dk.split_data(x), dk.split_data(y)
    calls = {name: partial(op, dk, x, dk.tensor(w), dk.tensor(bias)) for name, op in OPS.items()}
    leaves = [dk.tensor(array, requires_grad=True) for array in (w, bias)]
    calls[ELEMENTS] = eliminating(dk.tensor(w / 1000))
    calls[STEP] = partial(distkit_step, x, *leaves, y)
    for name, answer in numpy_calls().items():
        np.testing.assert_allclose(calls[name]().numpy(), answer(), 1e-5, 1e-5, err_msg=name)
    return calls


def serve(library, seconds):
    """Answer each name on stdin with the call's seconds in one turn, and its Python calls."""
    calls, lengths = numpy_calls() if library == "numpy" else distkit_calls(), {}
    for line in sys.stdin:
        run = calls[name := line.strip()]
        if name not in lengths:
            lengths[name] = calls_to_fill(seconds, run, Alone())
        answer = seconds_per_call(run, lengths[name], Alone()), python_calls(run)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], float(sys.argv[2]))
