"""A steps job changes only what it names, and never what it reads."""

import os

import h5py
import numpy as np
import pytest

import distkit as dk
from distkit.launch.errors import LaunchError
from distkit.launch.jobs.jobfile import read_job_file
from distkit.launch.steps.__main__ import run_steps
from distkit.launch.steps.rehearsal import rehearse

X = np.arange(1.0, 7.0)


@pytest.fixture
def job(shell):
    """Checks a job that negates its input, as the launcher does, among files that share data."""
    zarr, folder = pytest.importorskip("zarr"), shell.folder
    zarr.open_group(folder / "h.zarr").create_array("a", data=X)
    zarr.create_array(folder / "one.zarr", data=X)
    (folder / "link.zarr").symlink_to("h.zarr/a")
    for name in ("x.npy", "one.zarr/x.npy", "raw.npy"):
        np.save(folder / name, X)
    os.link(folder / "x.npy", folder / "hard.npy")
    (folder / "soft.npy").symlink_to("x.npy")
    with h5py.File(folder / "o.h5", "w") as file:
        file["data"] = X
    os.link(folder / "o.h5", folder / "hard.h5")
    with h5py.File(folder / "links.h5", "w") as file:
        file["x"], file["group"] = h5py.ExternalLink("o.h5", "data"), h5py.ExternalLink("o.h5", "/")
        for name, source in (("virtual", ("o.h5", "data")), ("nested", (".", "virtual"))):
            layout = h5py.VirtualLayout(X.shape, X.dtype)
            layout[:] = h5py.VirtualSource(*source, X.shape)
            file.create_virtual_dataset(name, layout)
        file.create_dataset("raw", X.shape, X.dtype, external=[(folder / "raw.npy", 128, 48)])

    def checked(**places):
        lines = ['steps = [{op = "negative"}]']
        for key, place in places.items():
            path, _, dataset = place.partition(":")
            lines.append(f'{key} = "{path}"')
            lines += [f'{key}_dataset = "{dataset}"'.removeprefix("input_")] * bool(dataset)
        found = read_job_file(shell.write("job.toml", "\n".join(["[job]", *lines])))
        rehearse(found)
        return found.steps

    return checked


OVERLAPS = [
    ("h.zarr/a", "h.zarr"),
    ("h.zarr/a", "h.zarr:a"),
    ("link.zarr", "h.zarr:/a"),
    ("h.zarr:a", "link.zarr"),
    ("h.zarr:a", "h.zarr/a/out.npy"),
    ("one.zarr/x.npy", "one.zarr"),
    ("x.npy", "hard.npy"),
    ("soft.npy", "x.npy"),
    ("hard.h5:data", "o.h5:data"),
    ("links.h5:x", "o.h5"),
    ("links.h5:x", "o.h5:data"),
    ("links.h5:group/data", "o.h5:data"),
    ("links.h5:virtual", "o.h5:data"),
    ("links.h5:nested", "o.h5:data"),
    ("links.h5:nested", "links.h5:virtual"),
    ("links.h5:raw", "raw.npy"),
]


def test_a_result_may_not_overlap_the_input(job):
    for source, target in OVERLAPS:
        for results in ({"output": target}, {"output": "new.npy", "gradient": target}):
            with pytest.raises(LaunchError, match="also the input"):
                job(input=source, **results)
                pytest.fail(f"{source} and {results} passed")


def test_the_results_may_not_overlap_each_other(job, shell):
    (shell.folder / "one.zarr/x.npy").unlink()
    for output, gradient in [("one.zarr", "one.zarr/g.npy"), ("h.zarr:b.zarr", "h.zarr/b.zarr")]:
        with pytest.raises(LaunchError, match="also the output"):
            job(input="x.npy", output=output, gradient=gradient)


def test_neighbours_in_one_file_are_allowed(job, shell):
    import zarr

    run_steps(job(input="h.zarr/a", output="h.zarr:b"), str)
    run_steps(job(input="links.h5:virtual", output="o.h5:b"), str)
    group = zarr.open_group(shell.folder / "h.zarr")
    with h5py.File(shell.folder / "o.h5") as file:
        np.testing.assert_array_equal(
            [group["a"], group["b"], file["data"], file["b"]], [X, -X] * 2
        )


@pytest.mark.parametrize("name", ["out.h5", "out.nc", "out.zarr"])
def test_an_output_without_a_dataset_replaces_only_data(job, shell, name):
    path = shell.folder / name
    dk.save(path, dk.tensor(X), dataset="measurements")
    run_steps(job(input="x.npy", output=name), str)
    found = [dk.load(path, dataset=dataset).numpy() for dataset in ("measurements", "data")]
    np.testing.assert_array_equal(found, [X, -X])


@pytest.mark.parametrize(("line", "expected"), [("", [7, np.nan]), ("decode = false", [700, -1])])
def test_packed_input_is_decoded_unless_the_job_says_otherwise(shell, line, expected):
    with h5py.File(shell.folder / "in.h5", "w") as file:
        file["x"] = np.int16([700, -1])
        file["x"].attrs.update(scale_factor=0.01, _FillValue=np.int16(-1))
    job = read_job_file(
        shell.write("job.toml", f'[job]\ninput = "in.h5"\noutput = "o.npy"\n{line}')
    )
    rehearse(job)
    run_steps(job.steps, str)
    np.testing.assert_allclose(np.load(shell.folder / "o.npy"), expected)


def test_the_ranks_run_the_job_as_set_changes_it(shell):
    np.save(shell.folder / "x.npy", X)
    shell.write("kept.npy", "kept")
    files = 'input = "x.npy"\noutput = "kept.npy"'
    shell.write("job.toml", f'[job]\n{files}\nsteps = [{{op = "add", value = 1}}]')
    shell.succeed("--set", "job.output=new.npy", "--set", "job.steps[0].value=5", "job.toml")
    assert (shell.folder / "kept.npy").read_text() == "kept"
    np.testing.assert_array_equal(np.load(shell.folder / "new.npy"), X + 5)
