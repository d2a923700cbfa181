"""Interpolating to new labels, and fitting polynomials."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

import distkit as dk
from distkit.engine.tensors import Tensor
from distkit.xarray.selecting import picked
from distkit.xarray.variables import by_xarray, whole, with_whole_lines, xarray


def interp(
    obj: Any,
    coords: Mapping[Any, Any] | None = None,
    method: str = "linear",
    assume_sorted: bool = False,
    kwargs: Mapping[str, Any] | None = None,
    **coords_kwargs: Any,
) -> Any:
    """The values at new labels, on a grid or at points.

    "linear" and "nearest" have gradients. Other methods and `kwargs` go to xarray's own, shard by
    shard.
    """
    xr, new = xarray(), {**(coords or {}), **coords_kwargs}
    if isinstance(obj, xr.Dataset):
        split = [key for key, array in obj.items() if type(array.data) is Tensor]
        rest = obj.drop_vars(split)
        rest = rest.interp(
            {d: new[d] for d in new if d in rest.dims}, method, assume_sorted, kwargs
        )
        for key in split:
            own = {dim: labels for dim, labels in new.items() if dim in obj[key].dims}
            rest[key] = interp(obj[key], own, method, assume_sorted, kwargs)
        return rest[list(obj)].assign_coords(rest.coords)
    if unknown := new.keys() - set(obj.dims):
        raise ValueError(f"interp: {unknown} are not among the dimensions {obj.dims}")
    if not new:
        return obj.copy()
    if method not in ("linear", "nearest") or kwargs:
        what = f"interp with method={method!r} and kwargs={kwargs}"
        return by_xarray(what, obj, [*new], lambda a: a.interp(new, method, assume_sorted, kwargs))
    obj = obj if assume_sorted else obj.sortby([dim for dim in new if dim in obj.coords])
    frame = obj.coords.to_dataset()
    frame = frame.assign_coords({dim: obj[dim] for dim in new if dim not in obj.coords})
    # xarray itself finds the new coordinates, and the fractional row of each new label.
    rows = {f"row of {dim}": (dim, np.arange(obj.sizes[dim], dtype=float)) for dim in new}
    frame = frame.assign(rows).interp(new, method, assume_sorted=True)
    found = {dim: frame[name].variable for dim, name in zip(new, rows)}
    result = _blended(obj.variable, found, {}, method)
    result.attrs = obj.attrs
    return xr.DataArray(result, frame.drop_vars(rows).coords, name=obj.name)


def _blended(variable: Any, rows: dict[Any, Any], keys: dict[Any, Any], method: str) -> Any:
    """Between the corners of each cell, one of the `rows` at a time. NaN is outside the grid."""
    if not rows:
        return picked(variable, keys)
    (dim, row), *others = rows.items()
    known, last = row.fillna(0), variable.sizes[dim] - 1

    def at(index: Any) -> Any:
        return _blended(variable, dict(others), {**keys, dim: index.astype(int)}, method)

    if method == "nearest":
        return at(known).where(row.notnull())
    # As in SciPy, a label on the grid ends its cell.
    high = np.ceil(known).clip(min(1, last), last)
    low = (high - 1).clip(0)
    result = at(low) * (1 - (row - low)) + at(high) * (row - low)
    if variable.ndim == 1:  # there xarray gives a label's own value, whatever lies beside it
        result = result.where(row != np.floor(known), at(np.floor(known)))
    return result


def polyfit(
    obj: Any,
    dim: Hashable,
    deg: int,
    skipna: bool | None = None,
    rcond: float | None = None,
    w: Any = None,
    full: bool = False,
    cov: bool | str = False,
) -> Any:
    """A Dataset of least-squares coefficients along `dim`, for `xarray.polyval`. NaN is skipped."""
    xr, order, (along,) = xarray(), int(deg) + 1, obj[dim].dims
    w = (
        None
        if w is None
        else whole(obj[w].data if isinstance(w, Hashable) else getattr(w, "data", w))
    )
    # xarray fits one line of zeros: that checks the arguments, and gives what no data changes.
    line = obj[dim].reset_coords(
        [name for name in obj[dim].coords if name not in (dim, along)], drop=True
    )
    line = xr.DataArray(np.zeros(line.shape), line.coords, line.dims)
    model = line.polyfit(dim, deg, False, rcond, w, full, cov and "unscaled")
    x = xr.polyval(line[dim], xr.DataArray([0, 1.0], {"degree": [0, 1]})).values
    weights = np.ones(len(x)) if w is None else w
    powers = np.vander(x, order) * weights[:, None]
    scale = np.sqrt((powers * powers).sum(0))
    rcond = len(x) * np.finfo(float).eps if rcond is None else rcond
    result = model.drop_vars([name for name in model if name.startswith("polyfit_")])
    arrays = {"": obj} if isinstance(obj, xr.DataArray) else {f"{key}_": obj[key] for key in obj}
    for prefix, array in arrays.items():
        if along not in array.dims:
            continue
        array = array.transpose(..., along)
        y, dims = dk.asarray(array.data) * weights, array.dims[:-1]
        fit, misfit = _least_squares(powers / scale, y, rcond, skipna)
        result = result.assign_coords({d: array[d].variable for d in dims if d in array.coords})
        result[f"{prefix}polyfit_coefficients"] = ("degree", *dims), (fit / scale).moveaxis(-1, 0)
        residuals = xr.Variable(dims, misfit)
        if full or cov is True:
            result[f"{prefix}polyfit_residuals"] = residuals
        if cov:
            if cov is True and len(x) <= order:
                raise ValueError(f"polyfit: scaling the covariance needs more than {order} points")
            factor = residuals / (len(x) - order) if cov is True else 1
            result[f"{prefix}polyfit_covariance"] = model.polyfit_covariance.variable * factor
    return result.assign_attrs(obj.attrs)


def _least_squares(
    powers: np.ndarray, y: Tensor, rcond: float, skipna: bool | None
) -> tuple[Tensor, Tensor]:
    """The coefficients and the squared misfit of each line along the last axis."""
    length, order = powers.shape
    count: Any = length
    if skipna is False or not y.isnan().any():
        fit = y @ np.linalg.pinv(powers, rcond).T
        errors = y - fit @ powers.T
    else:
        # Each line has its own rows, and so its own matrix.
        y = with_whole_lines(y, [y.ndim - 1])
        is_set = y == y
        y, count = dk.where(is_set, y, 0), is_set.sum(-1)
        fit = (dk.linalg.pinv(is_set[..., None] * powers, rcond) @ y[..., None])[..., 0]
        errors = dk.where(is_set, y - fit @ powers.T, 0)
        fit = dk.where((count > 0)[..., None], fit, np.nan)
    has_misfit = (count > order) & (np.linalg.matrix_rank(powers, rtol=rcond) == order)
    return fit, dk.where(has_misfit, (abs(errors) ** 2).sum(-1), np.nan)
