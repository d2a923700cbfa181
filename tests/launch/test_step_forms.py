"""Steps follow from the ops' declarations, and those of earlier releases keep working."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pytest

import distkit as dk
from distkit.core.mesh import dry_mesh
from distkit.engine.toolkit.arguments import DType, Indices, Ints, Operand
from distkit.launch.errors import LaunchError
from distkit.launch.jobs.schema import SpeltFloat
from distkit.launch.steps.forms import step_forms
from distkit.launch.steps.kinds import kind_of
from distkit.launch.steps.parsing import parse_step

UNARY = """abs absolute acos acosh arccos arccosh arcsin arcsinh arctan arctanh asin asinh atan
    atanh bitwise_count bitwise_invert bitwise_not cbrt ceil conj conjugate cos cosh deg2rad degrees
    exp exp2 expm1 fabs floor invert isfinite isinf isnan log log1p log2 log10 logical_not negative
    positive rad2deg radians reciprocal rint sign signbit sin sinh spacing sqrt square tan tanh
    trunc"""
BINARY = """add arctan2 atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift
    bitwise_xor copysign divide equal float_power floor_divide fmax fmin fmod gcd greater
    greater_equal heaviside hypot lcm ldexp left_shift less less_equal logaddexp logaddexp2
    logical_and logical_or logical_xor matmul maximum minimum mod multiply nextafter not_equal pow
    power remainder right_shift subtract true_divide"""
REDUCE = {"axis": [0], "keepdims": True}
# Every step of b4dbc9b, with a value for each required key and for each optional one.
RELEASED = {
    f"{UNARY} gather ravel real imag angle": ({}, {}),
    BINARY: ({"value": [1, 2, 3, 4]}, {}),
    "slice": ({"starts": [1], "ends": [4]}, {"axes": [1], "steps": [2]}),
    "unfold": ({"axis": 0, "size": 3}, {"step": 2}),
    "sliding_window_view": ({"window_shape": [2, 3]}, {"axis": [1, 0], "step": [2, 1]}),
    "fold": ({"axis": 0, "length": 9}, {"step": 1}),
    "normal": ({}, {"std": [1, 2.5, 3, 4], "dtype": "float32"}),
    "split_data": ({}, {"num_slice": 2, "batch_axis": 1, "even_split": False, "counts": [1, 3]}),
    "astype": ({"dtype": "complex64"}, {}),
    "reshape view broadcast_to": ({"shape": [1, 6, 4]}, {}),
    "transpose": ({}, {"axes": [0, 1]}),
    "moveaxis": ({"source": [0], "destination": 1}, {}),
    "swapaxes": ({"axis1": 0, "axis2": 1}, {}),
    "round": ({}, {"decimals": -1}),
    "expand_dims": ({"axis": [0, 2]}, {}),
    "squeeze": ({}, {"axis": []}),
    "flip": ({}, {"axis": [1]}),
    "roll": ({"shift": 2}, {"axis": [0, 1]}),
    "pad": ({"pad_width": [[1, 2], [0, 1]]}, {"mode": "constant", "constant_values": [[7, 8]]}),
    "take": ({"indices": [[3, 0], [1, 1]]}, {"axis": 1}),
    "clip": ({}, {"min": 2.5, "max": [4, 5, 6, 7]}),
    "sum mean": ({}, {**REDUCE, "dtype": "float32"}),
    "var std": ({}, {**REDUCE, "dtype": "float32", "ddof": 1}),
    "min max any all logsumexp": ({}, REDUCE),
    "argmin argmax": ({}, {"axis": 0, "keepdims": True}),
    "cumsum": ({}, {"axis": 0, "dtype": "float32"}),
    "fft.fft fft.ifft fft.rfft fft.irfft": ({}, {"n": 6, "axis": 1, "norm": "ortho"}),
}
CALLS = {op: keys for names, keys in RELEASED.items() for op in names.split()}
DATA = np.arange(1, 25).reshape(6, 4)


@pytest.fixture(autouse=True)
def own_mesh():
    with dk.init(num_shards=4, set_default=False), warnings.catch_warnings(action="ignore"):
        yield


def run(op, keys, data=DATA):
    return parse_step(1, {"op": op, **keys})(dk.split_data(data))


@pytest.mark.parametrize("op", CALLS)
def test_a_released_step_is_the_call_that_it_was(op):
    """Its required keys went to the function by position, and the others by name."""
    required, optional = CALLS[op]
    owner = dk.fft if "." in op else dk.Tensor if op == "view" else dk
    function = getattr(owner, op.removeprefix("fft."))
    for named in ({}, optional):
        dk.seed(1)
        wanted = function(dk.split_data(DATA), *required.values(), **named)
        dk.seed(1)
        found = run(op, required | named)
        np.testing.assert_array_equal(found.numpy(), wanted.numpy(), strict=True)
        assert found.split == wanted.split


@pytest.mark.parametrize(("value", "dtype"), [(SpeltFloat("0.50"), "float32"), (2, "int8")])
def test_a_number_does_not_promote_the_data(value, dtype):
    assert run("multiply", {"value": value}, DATA.astype(dtype)).dtype == dtype


@pytest.mark.parametrize("op", CALLS)
def test_a_rehearsal_foresees_the_shape_and_dtype(op):
    keys = CALLS[op][0] | CALLS[op][1]
    real = run(op, keys)
    with dry_mesh():
        dry = parse_step(1, {"op": op, **keys})(dk.empty(DATA.shape, DATA.dtype, split=0))
    assert (dry.shape, dry.dtype) == (real.shape, real.dtype)


def test_the_job_keeps_some_arguments_to_itself():
    assert list(step_forms()["zeros_like"].keys) == ["dtype", "shape"]
    assert "root" not in step_forms()["split_data"].keys


@pytest.mark.parametrize(
    ("annotation", "good", "bad"),
    [
        (int | None, [3], [True, 3.0, "3", [3]]),
        (float, [3, 3.5], [True, "3"]),
        (bool, [False], [0, "true"]),
        (str, ["a"], [1]),
        (Ints, [1, [], [1, 2]], [[[1]], [1.0], [True]]),
        (Indices, [1, [[1], [2]]], [1.0, [[0.5]]]),
        (Operand | None, [1, True, [[0.5, 2]]], ["1", [["a"]], {}]),
        (DType, ["int8"], ["int7", 8, ["int8"], {}]),
        (Literal["a", 2] | None, ["a", 2], ["b", 3]),
        (Sequence[Sequence[float]] | str, [[[1.5]], "a"], [[1.5], ["a"]]),
    ],
)
def test_annotations_give_types(annotation, good, bad):
    kind = kind_of(annotation)
    assert [repr(kind.checked("key", value)) for value in good] == list(map(repr, good))
    for value in bad:
        with pytest.raises(LaunchError, match=r"^key = "):
            kind.checked("key", value)


def test_tuples_and_what_toml_cannot_express():
    assert kind_of(tuple[int, ...]).checked("key", [1, 2]) == (1, 2)
    assert not any(map(kind_of, [Any, dk.Tensor | None, dk.Generator, Sequence[Any], dict]))


NEW_OPS = """
    from typing import Literal
    import distkit as dk
    from distkit.engine.toolkit.arguments import Operand
    from distkit.engine.toolkit.declaration import op
    from distkit.engine.tensors import Tensor

    @op
    def nudge(x: Operand, by: float, *, way: Literal["up", "down"] = "up") -> Tensor:
        return x + by if way == "up" else x - by

    @op(step=False)
    def hidden(x: Operand) -> Tensor:
        return x

    @op
    def mapped(x: Operand, table: dict[int, int]) -> Tensor:
        return x

    @op
    def peeking(x: Operand) -> Tensor:
        return x * next(iter(x.shard_indices))

    @op
    def mislabelled(x: Operand) -> Tensor:
        return [x]
"""


def launch_with_new_ops(shell, step, *flags):
    """As if ops/ had one more file."""
    shell.write("more/new_ops.py", NEW_OPS)
    shell.write("site/sitecustomize.py", "import distkit.ops; distkit.ops.__path__.append('more')")
    np.save(shell.folder / "in.npy", DATA)
    shell.write("job.toml", f'[job]\ninput = "in.npy"\noutput = "out.npy"\nsteps = [{{{step}}}]')
    env = {"PYTHONPATH": ":".join([str(shell.folder / "site"), *sys.path])}
    return shell.launch(*flags, "job.toml", env=env)


def test_a_new_op_is_a_step(shell):
    result = launch_with_new_ops(shell, 'op = "nudge", by = 0.5, way = "down"')
    assert result.returncode == 0, result.stderr
    np.testing.assert_array_equal(np.load(shell.folder / "out.npy"), DATA - 0.5)


@pytest.mark.parametrize(
    ("step", "says"),
    [
        ('op = "nudge", by = 1, way = "dwon"', 'did you mean "down"'),
        ('op = "hidden"', "cannot be a step"),
        ('op = "mapped"', "cannot give its argument table"),
        ('op = "peeking"', "step 1 (peeking) on int64 (6, 4)"),
        ('op = "mislabelled"', "must give a tensor"),
    ],
)
def test_an_op_that_cannot_work_as_a_step(shell, step, says):
    result = launch_with_new_ops(shell, step, "--dry-run")
    assert result.returncode == 2 and says in result.stderr, result.stderr
    assert "Traceback" not in result.stderr


def test_a_where_step_needs_its_operands():
    with pytest.raises(ValueError, match="needs x, y"):
        step_forms()["where"].apply(dk.ones(3), {})
