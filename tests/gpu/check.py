"""`make gpu-check`: everything that needs a GPU, in one command that needs no network.

Builds distkit into .venv-gpu, which also sees the packages of the Python that runs this script,
and takes what is still missing from --wheels. Ends within 8 minutes unless given more --seconds,
and lists what it could not run. Logs are kept in .venv-gpu/logs. Uses only the standard
library, since it runs first.
"""

import argparse
import importlib.util
import json
import math
import os
import platform
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
SECONDS = 450  # leaves half a minute for stopping what is late
BENCHMARK_SECONDS = 100
SHORT = ROOT / "tests/gpu/device/test_short.py"
SHORT_SECONDS = 120  # for each mesh, so that one that hangs leaves time for the others
TEST_TOOLS = ["pytest", "pytest-timeout", "scipy", "h5py"]
OLDEST_CUPY = (14, 2)
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
FETCH = (
    "Where there is a network, run `make gpu-wheels "
    f"FOR_PYTHON={sysconfig.get_python_version()} FOR_MACHINE={platform.machine()}`, with any "
    "other package that is missing in ALSO, and bring the folder wheels/ here."
)
PASSED, FAILED, LATE = "passed", "FAILED", "NOT FINISHED in time"


class Run(NamedTuple):
    """The suite on one mesh. `lacks` says why it cannot run here, if so."""

    name: str
    devices: str = "cuda"
    ranks: int = 0
    env: tuple = ()
    lacks: str = ""


class Check:
    def __init__(self, folder, wheels, stand_in, seconds):
        self.folder, self.wheels, self.stand_in = folder, wheels, stand_in
        self.deadline = time.monotonic() + seconds
        self.python = str(folder / "bin" / "python")
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("DISTKIT_")}
        self.env |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        # An MPI wheel keeps its library and launcher under the prefix of its environment.
        self._add("PATH", folder / "bin", Path(sys.executable).parent)
        if list(Path(sys.prefix, "lib").glob("libmpi*")):
            self._add("LD_LIBRARY_PATH", Path(sys.prefix, "lib"))
        if stand_in:
            self._add("PYTHONPATH", ROOT / "tests/gpu/standin")

    def _add(self, variable, *folders):
        old = [self.env[variable]] if self.env.get(variable) else []
        self.env[variable] = os.pathsep.join([*map(str, folders), *old])

    def command(self, name, words, env=(), seconds=math.inf):
        """Run `words`, and return the outcome and the output."""
        left = min(seconds, self.deadline - time.monotonic())
        if left <= 0:
            return LATE, ""
        log = self.folder / "logs" / f"{re.sub(r'[^a-z0-9]+', '-', name.lower())}.txt"
        with log.open("w") as file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": subprocess.STDOUT}
            process = subprocess.Popen(words, env=self.env | dict(env), cwd=self.folder, **streams)
            try:
                outcome = FAILED if process.wait(left) else PASSED
            except subprocess.TimeoutExpired:
                outcome = LATE
                _stop(process)
        return outcome, log.read_text(errors="replace")

    def pip(self, name, *wanted):
        links = ["--find-links", str(self.wheels)] if self.wheels else []
        install = [self.python, "-m", "pip", "install", "--no-index", "--no-build-isolation"]
        return self.command(name, [*install, *links, *map(str, wanted)])

    def ask(self, name, code):
        """What a line of Python prints as JSON, or None if it fails."""
        outcome, text = self.command(name, [self.python, "-c", f"import json; {code}"], seconds=60)
        return json.loads(text.splitlines()[-1]) if outcome == PASSED else None

    def build(self):
        venv.create(self.folder, symlinks=True, with_pip=not importlib.util.find_spec("pip"))
        (self.folder / "logs").mkdir(exist_ok=True)
        own = sysconfig.get_path("purelib", "venv", {"base": str(self.folder)})
        outer = [*site.getsitepackages(), site.getusersitepackages()]
        Path(own, "outer.pth").write_text("\n".join(outer))
        project = f"{ROOT}{self._cuda_extra()}"
        for step in [("build tools", "setuptools>=70.1"), ("build", project, *TEST_TOOLS)]:
            outcome, text = self.pip(*step)
            if outcome != PASSED:
                sys.exit(f"{text[-3000:]}\ngpu-check: cannot build. {FETCH}")
        _link_cuda_libraries(outer, Path(own))

    def _cuda_extra(self):
        """The extra for the CuPy among the wheels, unless the machine has one that will do."""
        wheels = self.wheels.glob("cupy_cuda*.whl") if self.wheels else []
        extras = [re.match(r"cupy_(cuda\d+)", wheel.name)[1] for wheel in wheels]
        if not extras:
            return ""
        version = self.ask("find cupy", "import cupy; print(json.dumps(cupy.__version__))") or "0"
        is_old = tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_CUPY
        return f"[{extras[0]}]" if is_old else ""

    def has_mpi(self):
        find = (
            "from distkit.core.transports.process.library import describe; "
            "print(json.dumps(describe()))"
        )
        if "error" in (self.ask("find mpi", find) or {"error": ""}):
            return self.pip("mpi", "mpich")[0] == PASSED
        return bool(shutil.which("mpiexec", path=self.env["PATH"]))

    def suite(self, run, part, arguments, seconds=math.inf):
        launch = ["-m", "distkit", "launch", "-n", str(run.ranks)] if run.ranks else []
        pytest = ["-m", "pytest", "-q", "-rs", "-p", "no:cacheprovider", *map(str, arguments)]
        env = (("DISTKIT_DEVICES", run.devices), *run.env)
        return self.command(f"{run.name} {part}", [self.python, *launch, *pytest], env, seconds)


def _link_cuda_libraries(outer, own):
    """CuPy seeks NVIDIA's wheels in its environment's own folder, and not along `sys.path`."""
    for folder in outer:
        for file in Path(folder, "nvidia").rglob("*"):
            link = own / file.relative_to(folder)
            if file.is_file() and not os.path.lexists(link):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(file)


def _stop(process):
    # SIGKILL at once would orphan Open MPI's ranks.
    process.terminate()
    try:
        process.wait(15)
    except subprocess.TimeoutExpired:
        process.kill()


def plan(found, has_mpi, aware):
    count = len(found["gpus"])
    no_mpi = "" if has_mpi else "no MPI library with its mpiexec"
    one_gpu = "" if count > 1 else "there is only one GPU"
    no_nccl = no_mpi or one_gpu or ("" if found["nccl"] else "NCCL is not installed")
    unaware = no_mpi or ("" if aware else "this MPI does not say that it takes GPU memory")

    def by(transport):
        return ("DISTKIT_TRANSPORT", transport), ("EXPECTED_TRANSPORT", transport)

    return [
        Run("one GPU", "cuda:0"),
        Run("one GPU named twice", "cuda:0,cuda:0"),
        Run("2 ranks sharing a GPU, staged", "cuda:0", 2, by("staged"), no_mpi),
        Run("all GPUs in one process", lacks=one_gpu),
        Run("a rank per GPU, NCCL", ranks=count, env=by("nccl"), lacks=no_nccl),
        Run("2 ranks, CUDA-aware MPI", ranks=2, env=by("cuda-mpi"), lacks=unaware),
    ]


def run_short(check, runs):
    """With an empty cache of kernels, the first long run may take all the time that is left."""
    for run in runs:
        done = check.suite(run, "short", ["-m", "", SHORT], SHORT_SECONDS)
        yield f"{run.name}, short run", [done]


def run_suites(check, runs):
    """CuPy compiles a kernel for each op and dtype, on one core. So the files are dealt out."""
    files = [
        *sorted(ROOT.glob("tests/gpu/device/test_*.py")),
        *ROOT.glob("tests/suite/**/test_*.py"),
    ]
    for run in runs:
        # Waiting ranks poll, so each needs a core.
        workers = max(1, min(CORES - 1, 12) // max(run.ranks, 1))
        with ThreadPoolExecutor(workers) as pool:
            parts = [pool.submit(check.suite, run, i, files[i::workers]) for i in range(workers)]
            yield run.name, [part.result() for part in parts]


def summarize(name, results):
    """Print how a step went, and return that."""
    outcomes = {outcome for outcome, _ in results}
    worst = next(outcome for outcome in (FAILED, LATE, PASSED) if outcome in outcomes)
    print(f"{name}: {worst}", flush=True)
    for outcome, text in results:
        if outcome != PASSED:
            print(text[-3000:])
    for reason in sorted({r for _, t in results for r in re.findall(r"SKIPPED \S+ \S+ (.*)", t)}):
        print(f"    skipped: {reason}")
    return worst


def run_benchmarks(check):
    """Alone, before the suites compete for the GPU."""
    words = [check.python, str(ROOT / "benchmarks/gpu.py"), *["--mib", "1"] * check.stand_in]
    timed = check.command("benchmarks", words, seconds=BENCHMARK_SECONDS)
    if (outcome := summarize("benchmarks", [timed])) == PASSED:
        print(timed[1], flush=True)
    return outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheels", type=lambda text: Path(text).resolve())
    parser.add_argument("--folder", type=lambda t: Path(t).resolve(), default=ROOT / ".venv-gpu")
    parser.add_argument("--stand-in", action="store_true", help="rehearse without a GPU")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="the time for all steps")
    check = Check(**vars(parser.parse_args()))
    check.build()
    found = check.ask(
        "gpus", "from distkit.core.devices import gpus; print(json.dumps(gpus.report()))"
    )
    if not found or not found["gpus"]:
        sys.exit(f"gpu-check: nothing could run: {found['problem'] if found else 'see the logs'}")
    card = f"{found['gpus'][0]['name']}, CuPy {found['cupy']}"
    print(f"build: passed. {len(found['gpus'])} of {card}; NCCL {found['nccl']}", flush=True)
    if not check.ask("first kernel", "import cupy; print(cupy.arange(4).sum().item())"):
        sys.exit(f"gpu-check: CuPy cannot run a kernel; the logs are in {check.folder / 'logs'}")
    has_mpi = check.has_mpi()
    query = (
        "from distkit.core.transports.choice import is_cuda_aware as f; print(json.dumps(f(MPI)))"
    )
    aware = has_mpi and check.ask("cuda-aware", f"from mpi4py import MPI; {query}")

    runs = plan(found, has_mpi, aware)
    possible = [run for run in runs if not run.lacks]
    short = [summarize(*done) for done in run_short(check, possible)]
    long = [run_benchmarks(check), *(summarize(*done) for done in run_suites(check, possible))]
    for run in runs:
        if run.lacks:
            print(f"could not run: {run.name} ({run.lacks})")
    if set(short) != {PASSED} or FAILED in long:
        sys.exit(f"gpu-check: not passed; the logs are in {check.folder / 'logs'}")
    where = "the stand-in, which verifies no GPU" if check.stand_in else card
    if LATE in long:
        sys.exit(
            f"gpu-check: every short run passed on {where}, but time ran out in the long ones. "
            "Run it again, now that CuPy has kept its kernels, or give it more seconds with LIMIT."
        )
    print(f"Passed on {where}" if check.stand_in else f"Verified on: {where}")


if __name__ == "__main__":
    main()
