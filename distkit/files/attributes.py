"""Which attributes of a stored array still hold once its values are replaced."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distkit.files.decoding import CODING, MARKERS, Coding, converted

# These tie a dataset to others, by references that do not outlive it.
_SCALES = {"DIMENSION_LIST", "REFERENCE_LIST"}
# These describe the old values. MATLAB's mark says that they are the shape of an empty array.
_STALE = {*CODING, *_SCALES, "actual_range", "MATLAB_empty"}
# What the stored type stands for.
_TYPE_NOTES = {"MATLAB_class", "MATLAB_int_decode"}


def carried_over(attrs: Mapping[str, Any], old: np.dtype, dtype: np.dtype) -> dict[str, Any]:
    """The attributes of an array of dtype `old` that are true of new values of `dtype`."""
    dropped = _STALE if old.name == dtype.name else _STALE | _TYPE_NOTES
    kept = {name: attrs[name] for name in attrs if name not in dropped}
    # With a marker, integers would load as floats.
    if dtype.kind in "fc" and not Coding(attrs, old).packing():
        for name in MARKERS:
            if name in attrs and (cast := converted(attrs[name], dtype)) is not None:
                kept[name] = cast if cast.size > 1 or np.ndim(attrs[name]) else cast[0]
    return kept
