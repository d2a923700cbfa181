"""The ops that a `[[job.steps]]` entry may name, and the keys that each takes.

Only types are checked here. Whether the values suit the data is for the op itself to say.
"""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import distkit as dk
from distkit.launch.errors import LaunchError, nearest, shown, suggestion
from distkit.launch.schema import STEPS_JOB

DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)


class Kind(NamedTuple):
    name: str
    accepts: Callable[[Any], bool]
    words: tuple[str, ...] = ()


def _nested(is_item: Callable[[Any], bool]) -> Callable[[Any], bool]:
    def accepts(value: Any) -> bool:
        return all(map(accepts, value)) if isinstance(value, list) else is_item(value)

    return accepts


def _one_of(*words: str) -> Kind:
    return Kind(f"one of {', '.join(words)}", lambda value: value in words, words)


INT = Kind("an integer", lambda value: type(value) is int)
BOOL = Kind("true or false", lambda value: type(value) is bool)
INT_LIST = Kind(
    "a list of integers", lambda value: isinstance(value, list) and all(map(INT.accepts, value))
)
INTS = Kind("an integer or a list of integers", _nested(INT.accepts))
NUMBERS = Kind(
    "a number or a list of numbers",
    _nested(lambda value: type(value) is int or isinstance(value, float)),
)
DTYPE = _one_of(*DTYPES)


class Keys(NamedTuple):
    """An op's arguments after the tensor: `required` go by position, `optional` by name."""

    required: dict[str, Kind]
    optional: dict[str, Kind]


_REDUCE = {"axis": INTS, "keepdims": BOOL}
_FFT = Keys({}, {"n": INT, "axis": INT, "norm": _one_of("backward", "ortho", "forward")})
_PAD_MODE = _one_of("constant", "edge", "reflect", "wrap")
_SPLIT = {"num_slice": INT, "batch_axis": INT, "even_split": BOOL, "counts": INT_LIST}

_LISTED = {
    "slice": Keys({"starts": INT_LIST, "ends": INT_LIST}, {"axes": INT_LIST, "steps": INT_LIST}),
    "unfold": Keys({"axis": INT, "size": INT}, {"step": INT}),
    "sliding_window_view": Keys({"window_shape": INTS}, {"axis": INTS, "step": INTS}),
    "fold": Keys({"axis": INT, "length": INT}, {"step": INT}),
    "normal": Keys({}, {"std": NUMBERS, "dtype": DTYPE}),
    "split_data": Keys({}, _SPLIT),
    "gather": Keys({}, {}),
    "astype": Keys({"dtype": DTYPE}, {}),
    **dict.fromkeys(("reshape", "view", "broadcast_to"), Keys({"shape": INTS}, {})),
    "transpose": Keys({}, {"axes": INT_LIST}),
    "moveaxis": Keys({"source": INTS, "destination": INTS}, {}),
    "swapaxes": Keys({"axis1": INT, "axis2": INT}, {}),
    "round": Keys({}, {"decimals": INT}),
    "expand_dims": Keys({"axis": INTS}, {}),
    **dict.fromkeys(("squeeze", "flip"), Keys({}, {"axis": INTS})),
    "roll": Keys({"shift": INTS}, {"axis": INTS}),
    "pad": Keys({"pad_width": INTS}, {"mode": _PAD_MODE, "constant_values": NUMBERS}),
    "take": Keys({"indices": INTS}, {"axis": INT}),
    "clip": Keys({}, {"min": NUMBERS, "max": NUMBERS}),
    **dict.fromkeys(("ravel", "real", "imag", "angle"), Keys({}, {})),
    **dict.fromkeys(("sum", "mean"), Keys({}, {**_REDUCE, "dtype": DTYPE})),
    **dict.fromkeys(("var", "std"), Keys({}, {**_REDUCE, "dtype": DTYPE, "ddof": INT})),
    **dict.fromkeys(("min", "max", "any", "all", "logsumexp"), Keys({}, _REDUCE)),
    **dict.fromkeys(("argmin", "argmax"), Keys({}, {"axis": INT, "keepdims": BOOL})),
    "cumsum": Keys({}, {"axis": INT, "dtype": DTYPE}),
    **dict.fromkeys(("fft.fft", "fft.ifft", "fft.rfft", "fft.irfft"), _FFT),
}


@functools.cache
def listed_ops() -> dict[str, Keys]:
    """The ops above, and the ufuncs; a binary one takes its second operand as `value`."""
    ufuncs = {name: getattr(np, name, None) for name in dk.__all__}
    return _LISTED | {
        name: Keys({"value": NUMBERS} if ufunc.nin == 2 else {}, {})
        for name, ufunc in ufuncs.items()
        if isinstance(ufunc, np.ufunc) and ufunc.nout == 1
    }


@dataclass(frozen=True)
class Step:
    number: int
    op: str
    arguments: dict[str, Any]

    def __call__(self, x: Any) -> Any:
        named = {key: _plain(value) for key, value in self.arguments.items()}
        positional = [named.pop(key) for key in listed_ops()[self.op].required]
        # A few ops, such as `view`, are methods alone.
        owner = dk if self.op.partition(".")[0] in dk.__all__ else dk.Tensor
        return operator.attrgetter(self.op)(owner)(x, *positional, **named)

    def __str__(self) -> str:
        given = "".join(f", {key} = {shown(value)}" for key, value in self.arguments.items())
        return f"step {self.number} ({self.op}{given})"


def _plain(value: Any) -> Any:
    """NumPy treats a subclass of float as float64, which would promote float32 data."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return float(value) if isinstance(value, float) else value


def parse_step(number: int, table: dict[str, Any]) -> Step:
    """The step that `table` describes; `number` counts from 1."""
    arguments = dict(table)
    op = arguments.pop("op", None)
    if op is None:
        misspelt = nearest("op", arguments)
        hint = f" (is {shown(misspelt)} meant to be op?)" if misspelt else ""
        raise LaunchError(f'step {number}: op is missing{hint}; write, say, op = "slice"')
    if not isinstance(op, str) or op not in listed_ops():
        match = nearest(str(op), listed_ops())
        advice = f"did you mean {shown(match)}?" if match else "docs/launch.md lists the ops"
        raise LaunchError(f"step {number}: op = {shown(op)}: unknown op; {advice}")
    _check_arguments(arguments, listed_ops()[op], f"step {number} ({op})")
    return Step(number, op, arguments)


def _check_arguments(arguments: dict[str, Any], keys: Keys, where: str) -> None:
    kinds = keys.required | keys.optional
    for key, value in arguments.items():
        if key not in kinds:
            advice = suggestion(key, kinds) if kinds else "this op takes none"
            if key in STEPS_JOB:
                advice = f"move it above the first step, or {advice}"
            raise LaunchError(f"{where}: {key[:80]} = {shown(value)}: unknown key; {advice}")
        check_kind(f"{where}: {key}", value, kinds[key])
    for key, kind in keys.required.items():
        if key not in arguments:
            raise LaunchError(f"{where}: {key} is missing; give {kind.name}")


def check_kind(name: str, value: Any, kind: Kind) -> None:
    if not kind.accepts(value):
        advice = suggestion(str(value), kind.words) if kind.words else f"expected {kind.name}"
        raise LaunchError(f"{name} = {shown(value)}: {advice}")
