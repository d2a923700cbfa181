"""Jobs without code: their results against NumPy's, and their mistakes."""

import os
import pty
import signal
import subprocess
import time

import h5py
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import distkit as dk
from distkit.launch.steps.parsing import parse_step
from support.ranks import clean_env

SIGNAL = np.random.default_rng(0).normal(size=(50, 3))
FILES = 'input = "signal.npy"\noutput = "out.npy"\n'
STEPS = """
[[job.steps]]
op = "slice"
starts = [4]
ends = [-3]
[[job.steps]]
op = "square"
[[job.steps]]
op = "unfold"
axis = 0
size = 20
step = 6
"""


def expected(x):
    """The output and gradient of STEPS."""
    windows = sliding_window_view(np.arange(len(x))[4:-3], 20)[::6]
    uses = np.bincount(windows.ravel(), minlength=len(x))
    return x[windows] ** 2, 2 * x * uses[:, None]


def step(op, *lines):
    return "\n".join(["[[job.steps]]", f'op = "{op}"', *lines, ""])


@pytest.mark.mpi
def test_a_file_from_notepad_in_an_awkward_folder(shell):
    folder = shell.folder / "mes données $HOME"
    folder.mkdir()
    np.save(folder / "signal.npy", SIGNAL)
    text = f'[launch] # réglages\nranks = 3\n[job]\n{FILES}gradient = "grad.npy"\n{STEPS}'
    (folder / "Job.TOML").write_text(text, encoding="utf-8-sig", newline="\r\n")
    result = shell.succeed("mes données $HOME/Job.TOML")
    output, gradient = expected(SIGNAL)
    np.testing.assert_array_equal(np.load(folder / "out.npy"), output)
    np.testing.assert_allclose(np.load(folder / "grad.npy"), gradient)
    assert result.stdout.count("float64 (4, 20, 3)") == result.stdout.count("3 ranks") == 1
    assert result.stderr == ""


@pytest.mark.mpi
@pytest.mark.parametrize("name", ["in.npz", "in.h5"])
def test_datasets_of_integers_split_along_a_later_axis(shell, name):
    counts = np.arange(150, dtype=">i2").reshape(50, 3)
    np.savez_compressed(shell.folder / "in.npz", other=[1], counts=counts)
    with h5py.File(shell.folder / "in.h5", "w") as file:
        file["other"], file["counts"] = [1], counts
    shell.write(
        "job.toml",
        f'[job]\ninput = "{name}"\ndataset = "counts"\ndtype = "float32"\nbatch_axis = 1\n'
        'output = "in.h5"\noutput_dataset = "y"\ngradient = "in.h5"\ngradient_dataset = "dx"\n'
        + STEPS,
    )
    shell.succeed("-n", "2", "--num-shards", "4", "job.toml")
    with h5py.File(shell.folder / "in.h5") as file:
        assert sorted(file) == ["counts", "dx", "other", "y"]
        for dataset, values in zip(["y", "dx"], expected(counts.astype("float32"))):
            np.testing.assert_array_equal(file[dataset], values.astype("float32"), strict=True)


@pytest.mark.mpi
def test_progress_shows_on_a_terminal(shell):
    np.save(shell.folder / "signal.npy", SIGNAL)
    shell.write("job.toml", f"[job]\n{FILES}{STEPS}")
    screen, terminal = pty.openpty()
    command = [shell.executable, "launch", "-n", "2", "job.toml"]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": terminal}
    subprocess.run(command, cwd=shell.folder, env=clean_env(), timeout=60, check=True, **streams)
    os.close(terminal)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    assert shown.count("3/5") == 1 and "unfold" in shown


@pytest.mark.mpi
def test_damage_that_only_the_ranks_can_find_is_reported_once(shell):
    np.savez_compressed(shell.folder / "in.npz", np.random.default_rng(0).normal(size=100_000))
    with open(shell.folder / "in.npz", "r+b") as file:
        file.seek(600_000)
        file.write(bytes(1000))
    shell.write("job.toml", '[job]\ninput = "in.npz"\noutput = "out.npy"')
    shell.write("out.npy", "earlier")
    result = shell.launch("-n", "3", "job.toml")
    assert result.returncode == 1
    assert result.stderr.count("job.toml: job.input") == 1 and "Traceback" not in result.stderr
    assert (shell.folder / "out.npy").read_text() == "earlier"


@pytest.mark.mpi
def test_a_job_ended_while_saving_leaves_the_earlier_output_alone(shell):
    np.save(shell.folder / "signal.npy", np.zeros(1 << 16))
    shell.write("job.toml", f"[job]\n{FILES}" + step("unfold", "axis = 0", "size = 4096"))
    shell.write("out.npy", "earlier")
    before = set(os.listdir(shell.folder))
    command = [shell.executable, "launch", "-n", "2", "job.toml"]
    with subprocess.Popen(command, cwd=shell.folder, env=clean_env()) as launcher:
        deadline = time.monotonic() + 60
        while not any(shell.folder.glob(".out.npy*/*")) and time.monotonic() < deadline:
            assert launcher.poll() is None
            time.sleep(0.005)
        launcher.terminate()
        assert launcher.wait(timeout=30) == 128 + signal.SIGTERM
    assert set(os.listdir(shell.folder)) - {".out.npy.distkit-tmp"} == before
    assert (shell.folder / "out.npy").read_text() == "earlier"
    shell.write("job.toml", f"[job]\n{FILES}" + step("unfold", "axis = 0", "size = 2"))
    shell.succeed("job.toml")
    assert set(os.listdir(shell.folder)) == before


@pytest.mark.mpi
@pytest.mark.parametrize("names", [("out.npy", "grad.npy"), ("both.h5", "both.h5")])
def test_an_output_that_cannot_be_written_leaves_the_earlier_gradient_too(shell, names):
    np.save(shell.folder / "signal.npy", np.zeros(1 << 15))
    files = 'input = "signal.npy"\noutput = "{}"\ngradient = "{}"\n'.format(*names)
    if names[0] == names[1]:
        files += 'output_dataset = "y"\ngradient_dataset = "dx"\n'
    shell.write("job.toml", f"[job]\n{files}")
    shell.succeed("job.toml")
    # The limit lets the gradient be written, but not the output, which is 64 times larger.
    shell.write(
        "limited.py",
        """
        import resource, distkit, distkit.launch.steps.__main__
        distkit.init()
        resource.setrlimit(resource.RLIMIT_FSIZE, (4 << 20, 4 << 20))
        distkit.launch.steps.__main__.main()
        """,
    )
    shell.write("job.toml", f"[job]\n{files}" + step("unfold", "axis = 0", "size = 64"))
    before = {path: path.read_bytes() for path in shell.folder.iterdir()}
    result = shell.launch("-n", "2", "limited.py", "job.toml")
    assert result.returncode == 1
    assert result.stderr.count("job.output") == 1 and "Traceback" not in result.stderr
    assert {path: path.read_bytes() for path in shell.folder.iterdir()} == before


def test_long_names_that_differ_only_at_the_end(shell):
    np.save(shell.folder / "signal.npy", SIGNAL)
    names = [f"{'x' * 100}-{end}.npy" for end in ("output", "gradient")]
    files = 'input = "signal.npy"\noutput = "{}"\ngradient = "{}"\n'.format(*names)
    shell.write("job.toml", f"[job]\n{files}{STEPS}")
    shell.succeed("job.toml")
    for name, values in zip(names, expected(SIGNAL)):
        np.testing.assert_allclose(np.load(shell.folder / name), values)


@pytest.mark.mpi
def test_a_missing_gpu_is_reported_once(shell):
    np.save(shell.folder / "signal.npy", SIGNAL)
    shell.write("job.toml", f"[job]\n{FILES}")
    env = {"CUDA_VISIBLE_DEVICES": ""}
    result = shell.launch("-n", "3", "--devices", "cuda", "job.toml", env=env)
    assert result.returncode == 1
    assert result.stderr.count("job.toml: ") == 1 and "Traceback" not in result.stderr


BAD_DATASETS = {
    "/x": "also the input",
    "./x": "also the input",
    "link": "also the input",
    "group": "is a group",
    "new/": "names a group",
    "x/y": "'/x' is a dataset",
}


@pytest.mark.parametrize("name", BAD_DATASETS)
def test_bad_output_dataset(shell, name):
    with h5py.File(shell.folder / "d.h5", "w") as file:
        file["x"], file["group/a"], file["link"] = SIGNAL, [1], h5py.SoftLink("/x")
    files = f'input = "d.h5"\ndataset = "x"\noutput = "d.h5"\noutput_dataset = "{name}"'
    shell.write("job.toml", f"[job]\n{files}")
    shell.refuse("job.toml", says=["job.output", BAD_DATASETS[name]])


UNFOLD = ("unfold", "axis = 0")
BAD_JOBS = {
    "misspelt op": (FILES + step("unflod"), ["step 1", '"unflod"', 'mean "unfold"']),
    "unlisted op": (FILES + step("save", 'path = "x.npy"'), ['"save": unknown op']),
    "no step": (FILES + step("concat"), ['"concat": cannot be a step', "one tensor first"]),
    "two results": (FILES + step("divmod", "value = 2"), ["cannot be a step", "return one"]),
    "deep list": (FILES + step("add", "value = " + "[" * 300 + "]" * 300), ["step 1", "value"]),
    "misspelt key": (FILES + step(*UNFOLD, "sise = 4"), ["step 1", "sise = 4", 'mean "size"']),
    "key too late": (FILES + step("exp", 'gradient = "g.npy"'), ["above the first step"]),
    "missing key": (FILES + step(*UNFOLD), ["step 1 (unfold)", "size is missing"]),
    "wrong type": (FILES + step(*UNFOLD, "size = 4.5"), ["size = 4.5", "an integer"]),
    "single brackets": (FILES + '[job.steps]\nop = "exp"', ["[[job.steps]]"]),
    "wide window": (
        FILES + step("slice", "starts = [10]", "ends = [50]") + step(*UNFOLD, "size = 41"),
        ["step 2 (unfold", "size = 41", "(40, 3)"],
    ),
    "negative std": (FILES + step("normal", "std = -0.5"), ["step 1", "std = -0.5"]),
    "batch axis": (FILES + "batch_axis = 2", ["job.batch_axis = 2", "(50, 3)"]),
    "no gradient": (FILES + 'gradient = "g.npy"\n' + step("argmax"), ["job.gradient", "argmax"]),
    "missing input": (FILES.replace("signal", "singal"), ["job.input", 'mean "signal.npy"']),
    "truncated input": (FILES.replace("signal", "short"), ["job.input", "short.npy", "truncated"]),
    "missing folder": (FILES + 'gradient = "no/g.npy"', ["job.gradient", "no does not exist"]),
    "unwritable output": (FILES.replace("out.npy", "/proc/o.npy"), ["job.output", "cannot write"]),
    "unknown format": (FILES.replace("out.npy", "out.csv"), ["out.csv", ".npy"]),
    "output over input": (FILES.replace("out.npy", "signal.npy"), ["also the input"]),
    "long name": (FILES.replace("out.npy", "x" * 300 + ".npy"), ["job.output", "too long"]),
    "link to nowhere": (FILES.replace("out.npy", "link.npy"), ["job.output", "does not exist"]),
    "foreign HDF5 output": (
        FILES.replace("out.npy", "text.h5") + 'output_dataset = "y"',
        ["job.output", "text.h5", "HDF5 cannot use"],
    ),
    "larger than the disk": (
        FILES + step("pad", "pad_width = [[0, 1000000000000000], [0, 0]]"),
        ["job.output", "bytes"],
    ),
}


@pytest.mark.parametrize("case", BAD_JOBS)
def test_bad_steps_job(shell, case):
    np.save(shell.folder / "signal.npy", SIGNAL)
    (shell.folder / "short.npy").write_bytes((shell.folder / "signal.npy").read_bytes()[:-8])
    shell.write("out.npy", "earlier")
    shell.write("text.h5", "earlier")
    (shell.folder / "link.npy").symlink_to("no/out.npy")
    text, says = BAD_JOBS[case]
    shell.write("job.toml", f"[launch]\nranks = 3\n[job]\n{text}")
    shell.refuse("job.toml", says=["job.toml", *says])


# Arguments, and NumPy's answer where it is not simply np.<op>(x, **arguments).
CASES = {
    "slice": ({"starts": [5], "ends": [0], "axes": [0], "steps": [-2]}, lambda x: x[5:0:-2]),
    "unfold": ({"axis": 0, "size": 3, "step": 3}, lambda x: x.reshape(2, 3, 4)),
    "sliding_window_view": (
        {"window_shape": 3, "axis": 0, "step": 2},
        lambda x: sliding_window_view(x, 3, 0)[::2],
    ),
    "fold": ({"axis": 0, "length": 24, "step": 4}, np.ravel),
    "normal": ({"std": 0, "dtype": "float32"}, np.float32),
    "split_data": ({"num_slice": 2, "batch_axis": 1, "even_split": True}, np.copy),
    "gather": ({}, np.copy),
    "astype": ({"dtype": "float32"}, np.float32),
    **dict.fromkeys(["reshape", "view"], ({"shape": [-1, 8]}, lambda x: x.reshape(3, 8))),
    "broadcast_to": ({"shape": [2, 6, 4]}, None),
    "transpose": ({"axes": [1, 0]}, None),
    "moveaxis": ({"source": 0, "destination": 1}, None),
    "swapaxes": ({"axis1": 0, "axis2": 1}, None),
    "round": ({"decimals": 1}, None),
    "roll": ({"shift": [1, 2], "axis": [0, 1]}, None),
    "pad": ({"pad_width": [[1, 2], [0, 1]], "mode": "constant", "constant_values": 7}, None),
    "take": ({"indices": [5, 0, 5], "axis": 0}, None),
    "clip": ({"max": 0.5}, lambda x: np.minimum(x, 0.5)),
    "logsumexp": ({"axis": 0}, lambda x: np.log(np.exp(x).sum(0))),
    "matmul": ({"value": [1, 2, 3, 4]}, lambda x: x @ [1, 2, 3, 4]),
    "tensordot": ({"value": [1] * 6, "axes": [[0], [0]]}, lambda x: x.sum(0)),
    "dot": ({"value": [1, 2, 3, 4]}, lambda x: x @ [1, 2, 3, 4]),
    "where": ({"x": 1, "y": 2}, lambda x: np.where(x, 1, 2)),
    "subtract": ({"value": 2.5}, lambda x: x - 2.5),
    **dict.fromkeys(["expand_dims", "flip", "cumsum"], ({"axis": 0}, None)),
    **dict.fromkeys(
        ["var", "std"], ({"axis": 0, "ddof": 1, "keepdims": True, "dtype": "float64"}, None)
    ),
    **dict.fromkeys(["squeeze", "ravel", "real", "imag", "angle", "tanh"], ({}, None)),
    **dict.fromkeys(
        ["sum", "mean", "min", "max", "any", "all", "argmin", "argmax"],
        ({"axis": 0, "keepdims": True}, None),
    ),
    **{
        f"fft.{name}": ({"n": 6, "axis": 1, "norm": "ortho"}, None)
        for name in ["fft", "ifft", "rfft", "irfft"]
    },
}


def test_steps_give_numpys_answers():
    x = np.random.default_rng(1).normal(size=(6, 4))
    for op, (arguments, answer) in CASES.items():
        result = parse_step(1, {"op": op, **arguments})(dk.split_data(x, 4)).numpy()
        function = getattr(np.fft if "." in op else np, op.rpartition(".")[2], None)
        wanted = answer(x) if answer else function(x, **arguments)
        np.testing.assert_allclose(result, wanted, err_msg=op, strict=True)
