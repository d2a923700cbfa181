"""HDF5's dimension scales, which tie datasets together by references that do not outlive them."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from distkit.files.formats.hdf5_opening import library


class _Tie(NamedTuple):
    """`scale` labels `axis` of `dataset`."""

    dataset: Any
    axis: int
    scale: Any


@contextlib.contextmanager
def ties_moved(file: Any, name: str) -> Iterator[None]:
    """While the dataset `name` is replaced. The new one gets the ties that fit its shape."""
    if name not in file or library().h5o.get_info(file[name].id).rc > 1:
        # Under its other name the old dataset lives on, and so do its ties.
        yield
        return
    old = file[name]
    ties = list(_ties_of(file, old))
    for dataset, axis, scale in ties:
        dataset.dims[axis].detach_scale(scale)
    # An open dataset would keep its room in the file from the new one.
    ties = [_Tie(None if d == old else d, axis, None if s == old else s) for d, axis, s in ties]
    old = dataset = scale = None
    yield
    for tie in ties:
        dataset, scale = (file[name] if it is None else it for it in (tie.dataset, tie.scale))
        if dataset.shape[tie.axis : tie.axis + 1] == scale.shape[:1] != ():
            dataset.dims[tie.axis].attach_scale(scale)


def _ties_of(file: Any, old: Any) -> Iterator[_Tie]:
    """Those that both ends still know of: a program may have deleted the other end."""
    named: list[tuple[Any, int, Any]] = []
    # Any program can give an attribute these names. What holds no references ties nothing.
    with contextlib.suppress(TypeError, ValueError):
        lists = _listed(old, "DIMENSION_LIST")
        named += [(old.ref, axis, ref) for axis, refs in lists for ref in refs]
    with contextlib.suppress(TypeError, ValueError):
        named += [(ref, int(axis), old.ref) for _, (ref, axis) in _listed(old, "REFERENCE_LIST")]
    for dataset, axis, scale in named:
        with contextlib.suppress(KeyError, TypeError, ValueError, RuntimeError):
            tie = _Tie(file[dataset], axis, file[scale])
            if library().h5ds.is_attached(tie.dataset.id, tie.scale.id, axis):
                yield tie


def _listed(dataset: Any, attribute: str) -> Iterator[tuple[int, Any]]:
    return enumerate(dataset.attrs.get(attribute, ()))
