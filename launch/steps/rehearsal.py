"""Check a steps job before any rank starts, by running it on the input's shape and dtype alone."""

import os
import shutil
import warnings
from collections import Counter
from pathlib import Path

import distkit as dk
from distkit.core.mesh import dry_mesh
from distkit.files.formats.table import ZARR, format_for
from distkit.files.versions import recover
from distkit.launch.errors import LaunchError, shown
from distkit.launch.jobs.job import Job, StepsJob
from distkit.launch.jobs.paths import require_existing, require_writable_folder
from distkit.launch.steps.inputs import input_files, input_header, would_be_input
from distkit.launch.steps.pipeline import (
    apply_steps,
    blaming,
    parse_steps,
    prepare,
    require_real_output,
)
from distkit.launch.steps.places import Place, places_read


def rehearse(job: Job) -> None:
    assert job.steps is not None
    # The stand-in data is zeros, so its warnings mean nothing.
    with blaming(str(job.file)), dry_mesh(), warnings.catch_warnings(action="ignore"):
        steps = parse_steps(job.steps)
        with blaming("job.input"):
            files = input_files(job.steps)
        x = prepare(job.steps, _stand_in(job.steps, files))
        # An op that needs the data to work out its result may fail here in any way.
        y = apply_steps(job.steps, steps, x, errors=(Exception,))
        require_real_output(job.steps, y)
        _check_outputs(job.steps, files, x, y)


def _stand_in(job: StepsJob, files: list[str]) -> dk.Tensor:
    for file in files:
        recover(file)
        require_existing(Path(file), "job.input")
    with blaming("job.input"):
        header = input_header(job, files)
    with blaming(f"job.batch_axis = {job.batch_axis}, for {Path(files[0]).name} of {header.shape}"):
        return dk.empty(header.shape, header.dtype, split=job.batch_axis if header.shape else None)


def _check_outputs(job: StepsJob, files: list[str], x: dk.Tensor, y: dk.Tensor) -> None:
    results = {Place("output", job.output, job.output_dataset): y}
    if job.gradient:
        results[Place("gradient", job.gradient, job.gradient_dataset)] = x
    with blaming("job.input"):
        taken = [
            at for file in files for at in places_read(Place("input", Path(file), job.dataset))
        ]
    needed: Counter[int] = Counter()
    for place, result in results.items():
        _require_writable_file(place.path, str(place))
        _check_format(place, result)
        _require_apart(place, taken)
        if would_be_input(job, place.path):
            raise LaunchError(f"{place}: the next run would take it for input; choose another name")
        taken.append(place)
        disk = place.path.parent.stat().st_dev
        needed[disk] += result.size * result.dtype.itemsize
        if needed[disk] > (free := shutil.disk_usage(place.path.parent).free):
            raise LaunchError(f"{place}: needs {needed[disk]:,} bytes, but {free:,} are free")


def _require_apart(place: Place, taken: list[Place]) -> None:
    with blaming(str(place)):
        if other := next(filter(place.overlaps, taken), None):
            remedy = "choose another file"
            if format_for(str(place.path)).survey:
                remedy += ", or give each its own dataset by name"
            raise LaunchError(
                f"that is also the {other.key}, or overlaps it, at {other.node}; {remedy}"
            )


def _check_format(place: Place, result: dk.Tensor) -> None:
    with blaming(str(place)):
        if os.path.isdir(place.path) and place.path.suffix.lower() not in ZARR.suffixes:
            raise LaunchError("that is a folder, not a file")
        form = format_for(str(place.path))
        form.require_libraries()
        form.require_dtype(result.dtype)
    if form.survey:
        name = shown(place.dataset) if place.dataset else "not given"
        with blaming(f"{place} ({place.key}_dataset is {name})"):
            form.survey(os.path.realpath(place.path), place.dataset)
    elif place.dataset is not None:
        raise LaunchError(f"{place}: it holds one array, so leave out {place.key}_dataset")


def _require_writable_file(path: Path, role: str) -> None:
    # Saving replaces the file behind a link, so that file's folder is the one that counts.
    path = Path(os.path.realpath(path))
    if not os.path.lexists(path.parent):
        raise LaunchError(f"{role}: the folder {path.parent} does not exist")
    require_writable_folder(path.parent, role)
    if len(os.fsencode(path.name)) > (limit := os.pathconf(path.parent, "PC_NAME_MAX")) > 0:
        raise LaunchError(f"{role}: the name is too long; the limit there is {limit} bytes")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise LaunchError(f"{role}: the file is read-only")
