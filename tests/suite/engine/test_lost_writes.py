"""A write to a temporary that NumPy would make a view warns; writes that can be read do not."""

import numpy as np
import pytest

import distkit as dk
from support.arrays import assert_same

A = np.arange(9.0).reshape(3, 3)
LOST = [
    "np.multiply(A[1:], 2, out=w[1:])",
    "np.multiply(w[1:], 2, w[1:])",
    "dk.multiply(\n  A[1:], 2, out=(w[1:],), where=A[1:] > 4\n)",
    "dk.divmod(A, 2, out=(None, w.T))",
    pytest.param(
        "np.clip(A, 0, 1, out=w.T)",
        marks=pytest.mark.xfail(
            np.__version__.startswith("2.0."),
            reason="NumPy 2.0's clip does not dispatch on `out`, so the call is refused",
            strict=True,
        ),
    ),
    "dk.matmul(A, A, out=w[:])",
    "dk.uniform(out=w[0])",
    "w[0].normal_()",
    "w.detach().normal_()",
    "w.detach()[0] = 0",
    "w.ravel()[::2] = 0",
    "w.T.reshape(-1)[::2] += 1",
    "w.real[0] = 1",
    "np.flip(w)[0] = 1",
    "dk.expand_dims(w, 0).squeeze()[0] = 1",
    "dk.sliding_window_view(w, 2, 1)[0] = 1",
]
READABLE = [
    "w[1:] += 1",
    "w[1:] @= A",
    "w[1:] = w[:2] * 2",
    "v = w[1:]; np.multiply(A[1:], 2, out=v)",
    "v = w.ravel(); v[::2] = 0; w[...] = v.reshape(w.shape)",
    "v = [w.T]; v[0][0] = 1",
    "v = w.T; dk.add(w.T, 1, out=v)",
    "v = dk.empty(6).reshape(2, 3).T.normal_()",
    "v = w.copy().normal_()",
    "v = w[1:].view_(-1)",
]


@pytest.mark.parametrize("statement", LOST)
def test_a_lost_write_warns_at_its_line(statement):
    w = dk.split_data(A)
    with pytest.warns(UserWarning, match=r"does not change.*w\[1:\] = ") as caught:
        exec(compile(statement, "program.py", "exec"), {"np": np, "dk": dk, "A": A, "w": w})
    assert [(warning.filename, warning.lineno) for warning in caught] == [("program.py", 1)]
    assert_same(w, A)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("statement", READABLE)
def test_a_write_that_can_be_read_is_quiet(statement):
    exec(statement, {"np": np, "dk": dk, "A": A, "w": dk.split_data(A)})


def test_it_still_warns_once_python_has_specialised_the_loop():
    w = dk.split_data(A)
    with pytest.warns(UserWarning, match="does not change") as caught:
        for _ in range(100):
            w.T[0] = 1
            dk.add(1, 1, out=w[1:])
    assert len(caught) == 200
