"""Packed and missing values, by the CF conventions as xarray applies them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distkit.files.attributes import is_packed
from distkit.files.extras import needed
from distkit.files.reading import Source
from distkit.files.tiles import extent
from distkit.layout.plans import Tile

_MARKERS = ("_FillValue", "missing_value")
_NAMES = ("scale_factor", "add_offset", *_MARKERS, "_Unsigned")


def coding_of(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that say how to decode, in one form whichever library has read them."""
    coding = {name: _plain(attrs[name]) for name in _NAMES if name in attrs}
    # netCDF has no bool, so xarray stores bytes with this note.
    return coding | ({"dtype": "bool"} if str(_plain(attrs.get("dtype"))) == "bool" else {})


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.reshape(-1)[0]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def has_effect(source: Source) -> bool:
    """Whether decoding could change a value. A NaN that marks gaps needs none."""
    coding = coding_of(source.attrs)
    markers = [np.asarray(coding[name]) for name in _MARKERS if name in coding]
    return (
        is_packed(coding)
        or (str(coding.get("_Unsigned")), source.dtype.kind) in (("true", "i"), ("false", "u"))
        or any(each.dtype.kind in "iufc" and not np.isnan(each).all() for each in markers)
    )


def decoded(source: Source) -> Source:
    return _Decoded(source) if coding_of(source.attrs) else source


class _Decoded(Source):
    def __init__(self, stored: Source) -> None:
        self.stored, self.coding = stored, coding_of(stored.attrs)
        self.stored_shape, self.grain = stored.stored_shape, stored.grain
        self.dtype = self._decode(np.zeros(1, stored.dtype)).dtype

    def _decode(self, values: np.ndarray) -> np.ndarray:
        xarray = needed("xarray", "decode=True")
        flat = values.reshape(-1).astype(values.dtype.newbyteorder("="), copy=False)
        packed = xarray.Dataset({"values": ("element", flat, self.coding)})
        try:
            return np.asarray(xarray.decode_cf(packed)["values"]).reshape(values.shape)
        except (TypeError, ValueError) as error:
            raise ValueError(f"the attributes {self.coding} cannot be applied: {error}") from None

    def read(self, tile: Tile, out: np.ndarray) -> None:
        values = np.empty(extent(tile), self.stored.dtype)
        self.stored.read(tile, values)
        out[...] = self._decode(values)
