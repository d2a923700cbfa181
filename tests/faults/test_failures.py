"""A rank that raises, leaves or is killed is named, and the whole job ends."""

import contextlib
import re
import time
from dataclasses import replace
from pathlib import Path

import pytest

from faults.jobs import Job, running
from support.ranks import HOSTS

pytestmark = pytest.mark.mpi


def on_rank_2(statement, **options):
    return Job(f"if rank == 2:\n    {statement}\nx.sum()  # waits", **options)


RAISE = "raise KeyError('lost' + ' key')"
RAISES = on_rank_2(RAISE)
RUNNER = (*RAISES.python, "-m", "mpi4py")
PLACES = ("--hosts", ",".join(HOSTS)) if HOSTS else ("-n", "3")
LAUNCH = {"launcher": (*RAISES.python, "-m", "distkit", "launch", *PLACES), "python": ()}


@running(
    one_host=RAISES,
    two_hosts=replace(RAISES, two_hosts=True),
    check_off=replace(RAISES, options="check='off'"),
    distkit_launch=replace(RAISES, **LAUNCH),
    mpi4py_runner=replace(RAISES, python=RUNNER),
    others_in_their_own_barrier=Job(f"if rank == 2: {RAISE}\nmesh.comm.Barrier()"),
    others_have_finished=Job(f"if rank == 2: time.sleep(0.5); {RAISE}"),
    before_init=Job("", before=f"if rank == 2: {RAISE}"),
)
def test_an_exception_is_shown_once_with_its_rank(job):
    job.assert_failed("distkit: rank 2 failed:", 'job.py", line ' + job.place(RAISE)[7:])
    assert job.err.count("KeyError: 'lost key'") == 1


@running(
    Job(
        f"print(f'rank {{rank}} got here'); mesh.barrier()\nif rank: {RAISE}\nx.sum()",
        ranks=4,
        env={"PYTHONUNBUFFERED": ""},
    )
)
def test_ranks_with_the_same_exception_share_one_report(job):
    job.assert_failed("distkit: rank 1 failed", "KeyError: 'lost key'")
    assert "rank 1 got here" in job.out


OWN_HOOK = "sys.excepthook = lambda *error: sys.__excepthook__(*error)"


@running(
    own_hook=Job(f"{OWN_HOOK}\nif rank == 2: {RAISE}\nx.sum()"),
    own_hook_and_barrier=Job(f"{OWN_HOOK}\nif rank == 2: {RAISE}\nmesh.comm.Barrier()"),
    muted=Job(f"if rank: sys.stderr = open(os.devnull, 'w')\nif rank == 2: {RAISE}\nx.sum()"),
)
def test_an_exception_ends_the_job_however_the_program_reports_errors(job):
    job.assert_failed("distkit: rank 2 failed", "KeyError: 'lost key'")


def on_ranks_1_and_2(body, options=""):
    start = f"dk.init(comm=mesh.comm.Split(rank > 0){options})\nx = dk.arange(4.0, split=0)"
    return Job(f"{start}\n{body}")


@running(
    leaves=on_ranks_1_and_2("if rank == 2: sys.exit()\nx.sum()"),
    stalls=on_ranks_1_and_2("if rank == 2: time.sleep(100)\nx.sum()", ", timeout=4"),
    differs=on_ranks_1_and_2("(x * rank).sum()"),
    other_seed=on_ranks_1_and_2("", ", seed=rank"),
    other_arrays=on_ranks_1_and_2("dk.all_reduce([np.ones(rank)])"),
)
def test_a_sub_communicators_ranks_are_named_as_the_launcher_numbers_them(job):
    assert job.status != 0
    assert set(re.findall(r"rank (\d)", job.err)) == {"1", "2"}, job.err
    assert "\n  rank 1: " in job.err


def cleaning_up(statement, failing=2):
    body = f"""
    try:
        if rank == {failing}: {RAISE}
        x.sum()
    finally:
        {statement}
    """
    return Job(body)


@running(
    barrier=cleaning_up("mesh.barrier()"),
    on_the_speaker=cleaning_up("mesh.barrier()", failing=0),
    finalize=cleaning_up("rank == 2 and __import__('mpi4py.MPI').MPI.Finalize()"),
)
def test_a_collective_clean_up_does_not_hide_the_exception(job):
    assert job.status != 0
    assert re.search(r"rank [02] was handling this exception", job.err), job.err
    assert job.err.count("KeyError: 'lost key'") == 1, job.err


@running(
    exit_0=on_rank_2("sys.exit(0)"),
    exit_3=on_rank_2("sys.exit(3)"),
    distkit_launch=on_rank_2("sys.exit(3)", **LAUNCH),
    two_hosts=on_rank_2("sys.exit(256)", two_hosts=True),
    finalize=on_rank_2("from mpi4py import MPI; MPI.Finalize(); sys.exit()"),
    short_loop=Job("for step in range(3 if rank == 2 else 4):\n    x.sum()  # waits"),
)
def test_a_rank_that_leaves_is_named(job):
    job.assert_failed("RankError: rank 2 left", "rank 1: waiting in sum at", job.place("# waits"))


@running(Job("", before="if rank == 2: sys.exit(0)"))
def test_a_rank_that_leaves_before_init_is_named(job):
    job.assert_failed("RankError: rank 2 left", job.place("# init"))


@running(
    Job("""
    ranks = mesh.comm.Split(rank > 0)
    if rank == 2: sys.exit()
    dk.init(comm=ranks)  # waits
    """)
)
def test_a_rank_that_leaves_before_a_second_mesh_is_named(job):
    job.assert_failed("RankError: rank 2 left", job.place("# waits"))


@running(Job("if rank == 2: sys.exit(3)\nmesh.comm.Barrier()", python=RUNNER))
def test_mpi4pys_runner_still_aborts_on_an_exit_status(job):
    job.assert_failed("rank 2 exited with status 3", tracebacks=0)
    assert job.status == 3


@running(
    Job("""
    if rank == 2: sys.exit()
    for name, call in [("first", x.sum), ("again", x.sum), ("init", dk.init)]:
        try:
            call()
        except dk.RankError as error:
            tell(name, str(error))
    wait_to_be_told("init", by=1 - rank)
    """)
)
def test_catching_a_departure_does_not_make_the_job_succeed(job):
    job.assert_failed("RankError: rank 2 left", tracebacks=0)
    for name in ("first", "again", "init"):
        assert ["rank 2 left" in text for text in job.told(name).values()] == [True, True]


@running(
    Job("""
    if rank == 2:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
    if rank == 0: time.sleep(100)
    x.sum()
    """)
)
def test_an_interrupt_in_a_waiting_rank_ends_the_job(job):
    job.assert_failed("rank 2 failed", "KeyboardInterrupt")


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


KILLED = Job(
    """
    x[::-1].numpy()
    mesh.barrier()
    if rank == 2: os.kill(os.getpid(), signal.SIGKILL)
    x.sum()
""",
    before="os.makedirs('tmp', exist_ok=True); __import__('tempfile').tempdir = 'tmp'",
)


@running(one_host=KILLED, two_hosts=replace(KILLED, two_hosts=True))
def test_a_killed_rank_leaves_no_process_and_no_file(job):
    assert job.status != 0
    # Over TCP, another of Open MPI's ranks may notice before its `mpiexec` does.
    words = "BAD TERMINATION|signal 9" + "|Socket closed" * bool(HOSTS)
    assert re.search(words, job.out + job.err)
    pids = job.told("pid").values()
    assert len(pids) == 3
    deadline = time.monotonic() + 30
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    left = {path.name for path in job.folder.rglob("*")}
    assert left == {"job.py", "tmp", "told-0", "told-1", "told-2"}
