"""Parquet files, through pyarrow: columns as NumPy arrays, a batch of rows at a time."""

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from distkit.core.layout.layouts import Shape
from distkit.engine.storage.sharded import Sharded
from distkit.engine.tensors import Tensor
from distkit.files.access import Access
from distkit.files.entries import DEFAULT_DATASET, Entry
from distkit.files.extras import needed
from distkit.files.reading import listed
from distkit.files.staging import has_content
from distkit.files.tiles import TILE_BYTES
from distkit.ops.indexing.reading import getitem

MAGIC = b"PAR1"
_GROUP_BYTES = 1 << 25  # of a row group that is written
_LEAVE_OUT = "or leave it out with columns="


def library() -> Any:
    needed("pyarrow.parquet", "Parquet")
    return needed("pyarrow", "Parquet")


@contextlib.contextmanager
def opened(path: str) -> Iterator[Any]:
    arrow = library()
    with open(path, "rb") as raw:
        start = raw.read(256)
    if not start.startswith(MAGIC):
        is_text = path.lower().endswith((".csv", ".tsv", ".csv.gz")) or b"," in start
        advice = (
            "; convert a CSV file with pyarrow.parquet.write_table(pyarrow.csv.read_csv(old), new)"
        )
        raise ValueError("not a Parquet file" + advice * is_text)
    options = {"buffer_size": 1 << 20, "pre_buffer": False, "page_checksum_verification": True}
    try:
        with arrow.parquet.ParquetFile(path, **options) as file:
            yield file
    except arrow.ArrowException as error:
        raise ValueError(f"pyarrow cannot use the file: {error}") from None


class Column(NamedTuple):
    dtype: np.dtype
    shape: tuple[int | None, ...]  # of a row; None where the file has no list to show the length


def data_columns(file: Any) -> list[str]:
    """Without the row numbers that pandas stores for an index that has no name."""
    return [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]


def columns_of(file: Any, names: Sequence[str]) -> dict[str, Column]:
    schema = file.schema_arrow
    for name in names:
        if len(found := schema.get_all_field_indices(name)) != 1:
            count = "more than one" if found else "no"
            raise ValueError(f"there is {count} column {name!r}; it has {listed(schema.names)}")
    return {name: _column(file, name, schema.field(name).type) for name in names}


def _is_list(kind: Any) -> bool:
    types = library().types
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def _column(file: Any, name: str, kind: Any) -> Column:
    types, shape = library().types, []
    while _is_list(kind := getattr(kind, "storage_type", kind)):
        shape.append(getattr(kind, "list_size", None))
        kind = kind.value_type
    kind = kind.value_type if types.is_dictionary(kind) else kind
    if not (types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)):
        remedy = "store it as numbers, such as codes for text or a cast to int64 for times"
        raise ValueError(
            f"column {name!r} is {kind}, which no tensor holds; {remedy}, {_LEAVE_OUT}"
        )
    if None in shape:
        shape = _first_lengths(file, name, len(shape)) or shape
    return Column(np.dtype(kind.to_pandas_dtype()), tuple(shape))


def _first_lengths(file: Any, name: str, depth: int) -> list[Any]:
    for batch in file.iter_batches(1024, columns=[name], use_threads=False):
        lengths, values = list[int](), batch.column(name)
        while len(lengths) < depth and len(values := values.drop_null()):
            lengths.append(len(values[0]))
            values = values.flatten()
        if lengths:
            return lengths + [0] * (depth - len(lengths))
    return []


def _as_array(name: str, values: Any, dtype: np.dtype, shape: Shape) -> np.ndarray:
    """Arrow's `values`, of which each row has `shape`."""
    values = getattr(values, "storage", values)
    if values.null_count and dtype.kind != "f":
        raise ValueError(
            f"column {name!r} has nulls, which {dtype} cannot hold; fill them, or store it as "
            f"floats to get NaN, {_LEAVE_OUT}"
        )
    if not shape:
        return values.to_numpy(zero_copy_only=False)
    lengths = values.drop_null().value_lengths().to_numpy()
    if (odd := lengths[lengths != shape[0]]).size:
        raise ValueError(
            f"column {name!r} has lists of {shape[0]} and of {odd[0]} elements; pad them to one "
            f"length, {_LEAVE_OUT}"
        )
    found = _as_array(name, values.flatten(), dtype, shape[1:]).reshape(len(lengths), *shape)
    if not values.null_count:
        return found
    filled = np.full((len(values), *shape), np.nan, dtype)
    filled[values.is_valid().to_numpy(zero_copy_only=False)] = found
    return filled


def read_rows(
    file: Any, forms: Mapping[str, tuple[np.dtype, Shape]], rows: range
) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
    """Batches of `rows`, each with its first row's number. Only their row groups are read."""
    row_bytes = sum(dtype.itemsize * math.prod(shape) for dtype, shape in forms.values())
    batch_rows, end = max(TILE_BYTES // max(row_bytes, 1), 1), 0
    for group in range(file.num_row_groups):
        at, end = end, end + file.metadata.row_group(group).num_rows
        if end <= rows.start or at >= rows.stop:
            continue
        for batch in file.iter_batches(batch_rows, [group], list(forms), use_threads=False):
            start, stop = max(at, rows.start), min(at + len(batch), rows.stop)
            if start < stop:
                part = batch.slice(start - at, stop - start)
                yield start, {key: _as_array(key, part.column(key), *forms[key]) for key in forms}
            if (at := at + len(batch)) >= rows.stop:
                return
        if at != end:
            raise ValueError(f"row group {group} is damaged: it lacks {end - at} rows")


def holds(dtype: np.dtype) -> bool:
    return dtype.kind in "biu" or dtype.char in "efd"


def _as_arrow(values: np.ndarray) -> Any:
    arrow = library()
    column = arrow.array(values.reshape(-1))
    for length in reversed(values.shape[1:]):
        column = arrow.FixedSizeListArray.from_arrays(column, length)
    return column


def write_columns(access: Access, draft: str, columns: Mapping[str, Sharded]) -> None:
    """A file has one writer, so the ranks send their rows to rank 0, a row group at a time."""
    arrow, writers = library(), list[Any]()
    length = next(iter(columns.values())).layout.shape[0]
    row_bytes = sum(x.dtype.itemsize * math.prod(x.layout.shape[1:]) for x in columns.values())
    step = max(_GROUP_BYTES // row_bytes, 1)

    def write(rows: dict[str, Any]) -> None:
        table = arrow.table({name: _as_arrow(values) for name, values in rows.items()})
        if not writers:
            writer = arrow.parquet.ParquetWriter(draft, table.schema, write_page_checksum=True)
            writers.append(access.held.enter_context(writer))
        writers[0].write_table(table)

    for start in range(0, max(length, 1), step):
        rows = slice(start, start + step)
        found = {name: getitem(Tensor(x), rows).numpy(root=0) for name, x in columns.items()}
        access.on_rank(0, functools.partial(write, found))
    access.on_rank(0, lambda: writers[0].close())


def require_column_shape(name: str, shape: Shape) -> None:
    if not shape or 0 in shape[1:]:
        raise ValueError(f"column {name!r} of shape {shape} needs rows, each with some values")


def refuse_losses(target: str, names: Sequence[str]) -> None:
    if has_content(target):
        with opened(target) as file:
            lost = [name for name in data_columns(file) if name not in names]
        if lost:
            raise ValueError(
                f"it holds {listed(lost)}, which this save would delete; save to another path, or "
                "pass overwrite=True to save_table"
            )


def survey(target: str, dataset: str | None) -> tuple[str, bool]:
    refuse_losses(target, [dataset or DEFAULT_DATASET])
    return dataset or DEFAULT_DATASET, False


def write_draft(access: Access, target: str, draft: str, entry: Entry) -> None:
    """A table of one column."""
    name, _ = access.on_rank(0, lambda: survey(target, entry.dataset))
    access.everywhere(lambda: require_column_shape(name, entry.shape))
    write_columns(access, draft, {name: entry.data})
