"""A steps job's input: arrays in one file or many, or a column of a Parquet table."""

import fnmatch
import glob
import os
from pathlib import Path

import distkit as dk
from distkit.files import tables
from distkit.files.access import naming
from distkit.files.arrays import Header, read_header
from distkit.files.formats import parquet
from distkit.files.formats.table import PARQUET, is_zarr
from distkit.files.patterns import expanded, is_pattern
from distkit.files.reading import choose_dataset
from distkit.launch.errors import LaunchError
from distkit.launch.jobs.job import StepsJob


def _texts(job: StepsJob) -> list[str]:
    return list(map(str, job.input if isinstance(job.input, tuple) else [job.input]))


def _is_table(path: str) -> bool:
    if os.path.isdir(path):
        names = () if is_zarr(path) else Path(path).rglob("*")
        return any(name.suffix.lower() in PARQUET.suffixes for name in names)
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return file.read(len(parquet.MAGIC)) == parquet.MAGIC


def input_files(job: StepsJob) -> list[str]:
    files = expanded("load", _texts(job))
    return tables.table_files(files) if _is_table(files[0]) else files


def would_be_input(job: StepsJob, path: Path) -> bool:
    """Whether a pattern, or a table's folder, would take in a new file at `path`."""
    for text in _texts(job):
        if os.path.isdir(text) and _is_table(text):
            text = os.path.join(glob.escape(text), "**")
        elif not is_pattern(text):
            continue
        parts, own = (Path(os.path.abspath(each)).parts for each in (text, path))
        if "**" in parts:
            deep = parts.index("**")
            parts, own = (*parts[:deep], parts[-1]), (*own[:deep], *own[deep:][-1:])
        if len(parts) == len(own) and all(map(fnmatch.fnmatchcase, own, parts)):
            return True
    return False


def _column(job: StepsJob, files: list[str]) -> str:
    if job.stack or job.lazy:
        raise LaunchError("a Parquet table is joined and read at once; leave out stack and lazy")
    with naming("load_table", files[0]), parquet.opened(files[0]) as file:
        return choose_dataset(parquet.data_columns(file), job.dataset)


def input_header(job: StepsJob, files: list[str]) -> Header:
    if not _is_table(files[0]):
        return read_header(files, job.dataset, job.decode, job.stack)
    name, found = _column(job, files), []
    for path in files:
        with naming("load_table", path):
            found.append(tables.look_at(path, [name]))
    dtype, shape = tables.common_forms(found)[name]
    return Header((sum(file.length for file in found), *shape), dtype)


def load_input(job: StepsJob, files: list[str]) -> dk.Tensor:
    if _is_table(files[0]):
        (x,) = dk.load_table(files, [_column(job, files)]).values()
        return dk.split_data(x, batch_axis=job.batch_axis) if job.batch_axis else x
    axis, dataset = job.batch_axis, job.dataset
    return dk.load(
        files, split=axis, dataset=dataset, decode=job.decode, stack=job.stack, lazy=job.lazy
    )
