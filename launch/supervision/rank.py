"""The first code of every rank: prepare the process, then run the script or module in it.

    python -P rank.py [--log-dir DIR | --rank0-only] [--torch-env] (SCRIPT | -m MODULE) [ARGS...]

It runs as a file and imports no part of distkit, because thread limits must be set before NumPy
loads, and on the rank's own host, whose cores the launching machine cannot count.
"""

import atexit
import builtins
import io
import os
import pkgutil
import re
import runpy
import signal
import sys
import time
import types
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from typing import Any

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)
ATTEMPT = "DISTKIT_ATTEMPT"
LOOPBACK = "DISTKIT_LOOPBACK"  # read by launchers/loopback_module.c

_KEEPER = "_distkit_keeper"  # the name under which transports/process/notices.py finds the link
_OUR_FILES = (__file__, runpy.run_path.__code__.co_filename)
_LITERAL = "literal="
# Even after the program's name, every launcher splits its command at ":", and Open MPI takes or
# respells some flags.
_TAKEN = rf":$|--?(\w*mca|am|tune|personality|runtime-options|\w+-(by|to))(=|$)|{_LITERAL}"


def protect(word: str) -> str:
    """`word` in a form that every launcher passes on; `main` restores it."""
    return _LITERAL + word if re.match(_TAKEN, word) else word


def _number(*names: str, default: int) -> int:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdigit()), default)


def world_rank() -> int:
    return _number("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PALS_RANKID", "SLURM_PROCID", default=0)


def _world_size() -> int:
    return _number("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", default=1)


def _local_ranks() -> int:
    slurm_tasks = os.environ.get("SLURM_GTIDS", "").count(",") + 1
    names = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PALS_LOCAL_SIZE")
    return _number(*names, default=slurm_tasks)


def _allowed_cores(pid: int) -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(pid))
    return os.cpu_count() or 1


def host_cores() -> int:
    """The cores that all of this host's ranks share."""
    # A rank may be bound to a few; the process that started it is not.
    cores = max(_allowed_cores(os.getppid()), _allowed_cores(0))
    cores = min(cores, _number("SLURM_CPUS_ON_NODE", default=cores))
    try:
        with open("/sys/fs/cgroup/cpu.max") as file:
            quota, period = map(int, file.read().split())
    except (OSError, ValueError):
        return cores
    return min(cores, max(1, quota // period))


def limit_threads() -> None:
    """Give BLAS and OpenMP this rank's share of the cores, where the user set no limit."""
    cores, ranks = host_cores(), _local_ranks()
    share = min(_allowed_cores(0), cores // ranks)
    share = min(share, _number("SLURM_CPUS_PER_TASK", default=share))
    # Each CPU device is a thread that calls BLAS.
    share //= max(1, os.environ.get("DISTKIT_DEVICES", "").count("cpu"))
    # The libraries' own variables outrank OpenMP's, so they must not contradict the user's.
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or str(max(1, share))
    for name in THREAD_VARIABLES:
        if not os.environ.get(name):
            os.environ[name] = limit
    if ranks > cores:
        # Told of more slots than there are cores, Open MPI spins for milliseconds a message.
        os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")


def _log_to(folder: str) -> None:
    os.makedirs(folder, exist_ok=True)
    path = os.path.join(folder, f"rank-{world_rank()}.log")
    # The launcher has moved earlier runs' logs aside, unless this disk is out of its sight.
    if _number(ATTEMPT, default=1) == 1 and os.path.lexists(path):
        os.rename(path, f"{path}.{time.time_ns()}")
    # A restart must not erase the reason for it.
    with open(path, "ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)


def _drop_output() -> None:
    """Only stdout: any rank may be the one that has to report an error."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)


def _leave_loopback() -> bool:
    """The script's own servers and programs listen where it says. Returns whether they did not."""
    if not os.environ.pop(LOOPBACK, ""):
        return False
    ours = (os.path.join(os.path.dirname(os.path.dirname(__file__)), "launchers"), "_loopback.")
    for name in ("LD_LIBRARY_PATH", "LD_PRELOAD"):
        kept = [part for part in os.environ.pop(name, "").split(":") if not part.startswith(ours)]
        if any(kept):
            os.environ[name] = ":".join(kept)
    return True


def _write_whole_lines() -> None:
    """Unbuffered, `print` makes a write of each piece, and the ranks' lines mix."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, write_through=False)


def _set_torch_variables(meeting_point: dict[str, str]) -> None:
    names = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "SLURM_LOCALID")
    numbers = {
        "RANK": world_rank(),
        "WORLD_SIZE": _world_size(),
        "LOCAL_RANK": _number(*names, default=0),
        "LOCAL_WORLD_SIZE": _local_ranks(),
        "TORCHELASTIC_RESTART_COUNT": _number(ATTEMPT, default=1) - 1,
    }
    os.environ.update({name: str(number) for name, number in numbers.items()}, **meeting_point)
    # A command pasted from --dry-run has no launcher to ask. These are torchrun's defaults.
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    os.environ.setdefault("MASTER_PORT", "29500")


def _join_launcher() -> Any:
    """keeper.py's `Link`, or None. The file is loaded by its path, to leave distkit unimported."""
    path = os.path.join(os.path.dirname(__file__), "keeper.py")
    loader = SourceFileLoader(_KEEPER, path)
    keeper: Any = types.ModuleType(_KEEPER)
    loader.exec_module(keeper)
    keeper.link = keeper.join(world_rank())
    sys.modules[_KEEPER] = keeper
    return keeper.link


def _run(words: list[str]) -> None:
    """Run the target as `python` would. `runpy`'s public functions put the old `__main__` back."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    if "__annotations__" in globals():  # until Python 3.14
        main.__annotations__ = {}
    run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]  # what `python -m` calls
    if words[0] == "-m":
        sys.argv = ["-m", *words[2:]]
        if words[1].startswith("distkit."):
            # The launcher's own copy, and not an unbuilt clone in the current folder.
            import distkit  # noqa: F401
        sys.path.insert(0, os.getcwd())
        run_as_main(words[1])
        return
    sys.argv, path = words, words[0]
    if pkgutil.get_importer(path):  # a folder or a zip file
        sys.path.insert(0, path)
        run_as_main("__main__", alter_argv=False)
        return
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    loader = (SourcelessFileLoader if path.endswith(".pyc") else SourceFileLoader)("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader)
    with open(path, "rb") as file:
        code = pkgutil.read_code(file) if path.endswith(".pyc") else None
        code = code or compile(file.read(), path, "exec", dont_inherit=True)
    exec(code, vars(main))


def _report(error: BaseException) -> None:
    """Hand `error` to the exception hook, as Python would had it run the script itself."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename in _OUR_FILES:
        frames = frames.tb_next
    sys.excepthook(type(error), error.with_traceback(frames), frames)


def _stop_peers(status: int) -> None:
    """After a failure, see that no rank waits for this one. Once imported, distkit does that."""
    mpi = sys.modules.get("mpi4py.MPI")
    if "distkit" in sys.modules or _world_size() == 1:
        return
    sys.stdout.flush()
    time.sleep(0.2)  # An abort discards the output that the launcher has not yet passed on.
    if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
        mpi.COMM_WORLD.Abort(status)
    elif not mpi and "MPI_LOCALRANKID" in os.environ and "PMI_FD" in os.environ:
        # Hydra ignores the exit of a rank that never started MPI, but heeds this PMI request.
        os.write(int(os.environ["PMI_FD"]), f"cmd=abort exitcode={status}\n".encode())


def _exit_status(error: BaseException) -> int:
    if not isinstance(error, SystemExit):
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    if isinstance(error.code, int):
        return error.code % 256 or min(abs(error.code), 1)
    return 0 if error.code is None else 1


def main() -> None:
    words = [word.removeprefix(_LITERAL) for word in sys.argv[1:]]
    limit_threads()
    if words[0] == "--log-dir":
        _log_to(words[1])
        words = words[2:]
    elif _world_size() > 1:
        _write_whole_lines()
    if words[0] == "--rank0-only":
        if world_rank():
            _drop_output()
        words = words[1:]
    is_local = _leave_loopback()
    link = _join_launcher()
    if words[0] == "--torch-env":
        _set_torch_variables(link.variables if link else {})
        if is_local and os.environ["MASTER_ADDR"] in ("127.0.0.1", "localhost"):
            # PyTorch's store listens on every interface, whatever that address is.
            os.environ[LOOPBACK] = os.environ["MASTER_PORT"]
        words = words[1:]
    pid, status = os.getpid(), 0

    # Registered first, so it runs after the script's own clean-up; a forked child is no rank.
    @atexit.register
    def at_the_end() -> None:
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # Python is about to drop its handlers
        if status and os.getpid() == pid:
            _stop_peers(status)

    try:
        _run(words)
    except BaseException as error:
        status = _exit_status(error)
        if link and status:
            link.tell_failure(error, status)
        if isinstance(error, SystemExit):
            raise
        if not isinstance(error, KeyboardInterrupt):
            _report(error)
        sys.exit(status)
    finally:
        # A warning that comes after the script's end must not turn its success into a failure.
        if signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL:
            signal.signal(signal.SIGUSR1, lambda *_: None)


if __name__ == "__main__":
    main()
