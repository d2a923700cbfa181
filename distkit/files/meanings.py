"""Refusing a save whose values would load as others, because of what the file says about them."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from distkit.files.access import Access
from distkit.files.decoding import CODING, MARKERS, RANGES, Coding, plain
from distkit.files.entries import Entry
from distkit.files.formats.table import Format, open_source
from distkit.files.writing import own_tiles

_MEANINGFUL = (*CODING, "units", "calendar")


class _Stored(NamedTuple):
    name: str
    dtype: np.dtype
    attrs: dict[str, Any]
    dims: tuple[str, ...] | None


def require_faithful(
    access: Access, form: Format, target: str, entry: Entry, append: bool = False
) -> None:
    """With `attrs`, the caller says what the numbers mean. Without, they stand for themselves."""
    if not form.survey or (entry.attrs is not None and not append):
        return
    if old := access.on_rank(0, lambda: _stored(form, target, entry.dataset)):
        access.everywhere(lambda: (_check_append if append else _check_replacement)(old, entry))


def _stored(form: Format, target: str, dataset: str | None) -> _Stored | None:
    assert form.survey
    name, exists = form.survey(target, dataset)
    # An array that cannot be loaded may still be replaced.
    with contextlib.suppress(ValueError, FileNotFoundError), contextlib.ExitStack() as held:
        if exists:
            source = open_source(target, name or None, held)
            attrs = {key: plain(source.attrs[key]) for key in _MEANINGFUL if key in source.attrs}
            return _Stored(repr(name) if name else "the array", source.dtype, attrs, source.dims)
    return None


def _check_replacement(old: _Stored, entry: Entry) -> None:
    """The old packing goes. But these may be stored numbers, as `decode=False` gives them."""
    coding = Coding(old.attrs, old.dtype)
    remedy = "pass attrs= with the attributes that the new values need, or attrs={} for none"
    if (packing := coding.packing()) and entry.dtype == coding.stored and old.dtype.kind != "f":
        raise ValueError(
            f"{old.name} is packed with {_listed(old.attrs, packing)}, so {entry.dtype} could be "
            f"values or packed numbers; {remedy}"
        )
    if not packing:
        _refuse_gaps(old, MARKERS, entry, remedy)


def _check_append(old: _Stored, entry: Entry) -> None:
    if entry.dims and old.dims and all(old.dims) and entry.dims != old.dims:
        raise ValueError(
            f"cannot append dims={entry.dims} to {old.name}, whose axes are {old.dims}; "
            "transpose the new rows, or correct the names"
        )
    given = entry.attrs or {}
    for name in _MEANINGFUL:
        is_compared = name in given and (name in old.attrs or name in CODING)
        if is_compared and not _same(plain(given[name]), old.attrs.get(name)):
            raise ValueError(
                f"cannot append rows with {_listed(given, [name])} to {old.name}, which has "
                f"{_listed(old.attrs, [name]) or 'none'}; convert them, or save them elsewhere"
            )
    remedy = "to append stored numbers, repeat that in attrs="
    if packing := [name for name in Coding(old.attrs, old.dtype).packing() if name not in given]:
        raise ValueError(
            f"{old.name} is packed with {_listed(old.attrs, packing)}, so the new rows would load "
            f"as other values; {remedy}, or load it and save it once, which unpacks it"
        )
    for names in (MARKERS, RANGES):
        _refuse_gaps(old, tuple(name for name in names if name not in given), entry, remedy)


def _same(given: Any, stored: Any) -> bool:
    """A number may have been rounded to float32 on its way into the file."""
    first, second = np.ravel(given), np.ravel(stored)
    if first.shape != second.shape or not {first.dtype.kind, second.dtype.kind} <= set("iufc"):
        return first.tolist() == second.tolist()
    if second.dtype.kind in "fc" and first.dtype.kind == "f":
        with np.errstate(over="ignore"):
            first = first.astype(second.dtype)
    return np.array_equal(first, second, equal_nan=True)


def _refuse_gaps(old: _Stored, names: tuple[str, ...], entry: Entry, remedy: str) -> None:
    attrs = {name: old.attrs[name] for name in (*names, "_Unsigned") if name in old.attrs}
    coding = Coding(attrs, entry.dtype)
    for _, values in own_tiles(entry.data, entry.dtype) if coding.has_gaps else ():
        if (lost := values[coding.gaps(values)]).size:
            raise ValueError(
                f"the value {lost[0]} would load as NaN, since {old.name} has "
                f"{_listed(attrs, names)}; {remedy}"
            )


def _listed(attrs: Mapping[str, Any], names: Any) -> str:
    shown = {name: np.asarray(attrs[name]).tolist() for name in names if name in attrs}
    return " and ".join(f"{name}={value!r}" for name, value in shown.items())
