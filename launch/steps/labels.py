"""How the names and coordinates of an array's axes follow it through a job's steps.

An axis keeps its label only through a step that is known to leave its positions as they were.
"""

from typing import Any, NamedTuple

import numpy as np

from distkit.core.layout.layouts import Shape


class Label(NamedTuple):
    name: str
    values: np.ndarray | None  # the coordinate, as it is stored
    attrs: dict[str, Any]

    def cut(self, rows: Any) -> "Label":
        return self if self.values is None else self._replace(values=self.values[rows])


Labels = list[Label | None]

# Beside NumPy's ufuncs, the steps that leave every element in its place.
_IN_PLACE = {
    *("angle", "astype", "clip", "copy", "digitize", "erf", "fix", "full_like", "gather", "imag"),
    *("integers", "interp", "isclose", "iscomplex", "isin", "isneginf", "isposinf", "isreal"),
    *("log_softmax", "nan_to_num", "normal", "ones_like", "polyval", "real", "relu", "round"),
    *("sigmoid", "sinc", "softmax", "split_data", "tensor", "tril", "triu", "uniform", "unwrap"),
    *("where", "zeros_like", "cumsum", "cumprod", "nancumsum", "nancumprod", "roll"),
    *("cumulative_sum", "cumulative_prod", "pow", "abs"),
}
_REDUCING = {
    *("all", "any", "argmax", "argmin", "count_nonzero", "logsumexp", "max", "mean", "median"),
    *("min", "percentile", "prod", "ptp", "quantile", "std", "sum", "trapezoid", "var"),
    *("linalg.norm", "linalg.vector_norm"),
}
# Those that change what lies along `axis`, and no other. With each stands its default.
_ALONG = {
    **dict.fromkeys(("sort", "argsort", "partition", "argpartition", "diff"), -1),
    **dict.fromkeys(("fft.fft", "fft.ifft", "fft.rfft", "fft.irfft", "fft.hfft", "fft.ihfft"), -1),
    **dict.fromkeys(("append", "compress", "delete", "insert", "repeat", "take_along_axis"), None),
}


def after_step(labels: Labels, step: dict[str, Any], before: Shape, after: Shape) -> Labels:
    """`step` is the job's table for a step that has run, so its keys are known to be good."""
    found = _followed(labels, step, before, after) if any(labels) else []
    fits = len(found) == len(after) and all(
        not label or label.values is None or len(label.values) == length
        for label, length in zip(found, after)
    )
    return found if fits else [None] * len(after)


def _axes(value: Any, ndim: int) -> list[int]:
    return list(range(ndim)) if value is None else [int(n) % ndim for n in np.atleast_1d(value)]


def _followed(labels: Labels, step: dict[str, Any], before: Shape, after: Shape) -> Labels:
    op, ndim = step["op"], len(before)
    ufunc = getattr(np, op, None)
    if op in _IN_PLACE or (isinstance(ufunc, np.ufunc) and not ufunc.signature):
        return labels if before == after else []
    if op.removeprefix("nan") in _REDUCING:
        axes = _axes(step.get("axis", -1 if op == "trapezoid" else None), ndim)
        kept = [i for i in range(ndim) if i not in axes or step.get("keepdims")]
        return [None] * (len(after) - len(kept)) + [None if i in axes else labels[i] for i in kept]
    if op in _ALONG:
        axes = _axes(step.get("axis", _ALONG[op]), ndim)
        return [None if i in axes else label for i, label in enumerate(labels)]
    if op in ("transpose", "permute_dims", "swapaxes", "moveaxis", "rollaxis", "matrix_transpose"):
        # NumPy's own function turns an empty array whose lengths are the axes' numbers.
        given = {key: value for key, value in step.items() if key != "op"}
        return [labels[i] for i in getattr(np, op)(np.empty(range(ndim)), **given).shape]
    return _selected(labels, step, before, after)


def _selected(labels: Labels, step: dict[str, Any], before: Shape, after: Shape) -> Labels:
    op, found, ndim = step["op"], list(labels), len(before)

    def cut(axis: int, rows: Any) -> None:
        label = found[axis]
        found[axis] = label and label.cut(rows)

    if op == "slice":
        count = len(step["starts"])
        axes, steps = step.get("axes", range(count)), step.get("steps", [1] * count)
        for axis, *rows in zip(axes, step["starts"], step["ends"], steps):
            cut(axis, slice(*rows))
    elif op in ("flip", "flipud", "fliplr"):
        for axis in _axes({"flipud": 0, "fliplr": 1}.get(op, step.get("axis")), ndim):
            cut(axis, slice(None, None, -1))
    elif op == "take" and "axis" in step and np.ndim(step["indices"]) == 1:
        rows = np.take(range(before[step["axis"]]), step["indices"], mode=step.get("mode", "raise"))
        cut(step["axis"], rows)
    elif op == "squeeze":
        axes = _axes(step.get("axis"), ndim)
        return [label for i, label in enumerate(labels) if i not in axes or before[i] != 1]
    elif op == "expand_dims":
        for axis in sorted(_axes(step["axis"], len(after))):
            found.insert(axis, None)
    elif op == "unfold":
        # The windows come first, and each is labelled by its start.
        axis = step["axis"] % ndim
        cut(axis, slice(0, before[axis] - step["size"] + 1, step.get("step", 1)))
        return [found[axis], *found[:axis], None, *found[axis + 1 :]]
    elif op == "pad":
        return [label if a == b else None for label, a, b in zip(labels, before, after)]
    else:
        return []
    return found
