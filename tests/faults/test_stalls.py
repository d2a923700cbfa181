"""A rank that stalls is named after the timeout."""

from dataclasses import replace

import pytest

from faults.jobs import Job, running

pytestmark = pytest.mark.mpi


def with_short_timeout(body, check="calls", **options):
    """The first mesh has the default timeout, so a slow start does no harm."""
    start = f"mesh = dk.init(timeout=2, check={check!r}); x = dk.arange(12.0, split=0)\n"
    return Job(start + body, **options)


STALLS = with_short_timeout("if rank == 2: time.sleep(100)\nx.sum()  # waits")


@running(one_host=STALLS, two_hosts=replace(STALLS, two_hosts=True))
def test_the_call_and_the_missing_rank_are_named(job):
    job.assert_failed(
        "RankTimeoutError: waited 2 s in sum at",
        job.place("# waits"),
        "no answer from rank 2.",
        "DISTKIT_TIMEOUT",
    )


@running(with_short_timeout("if rank == 2: sys.exit()\nx.sum()", check="off"))
def test_with_the_check_off_the_timeout_finds_a_rank_that_left(job):
    job.assert_failed("RankTimeoutError", "rank 2: left the program")


@running(
    with_short_timeout("""
try:
    time.sleep(100) if rank == 2 else x.sum()
except dk.RankTimeoutError as error:
    tell("caught", str(error))
wait_to_be_told("caught", by=1 - rank)
""")
)
def test_catching_a_timeout_does_not_leave_the_job_hanging(job):
    job.assert_failed("no answer from rank 2", tracebacks=0)
    assert list(job.told("caught")) == [0, 1]


@running(
    Job(
        "",
        ranks=2,
        before="from mpi4py import MPI\nif rank: time.sleep(100)",
        env={"DISTKIT_TIMEOUT": "1"},
    )
)
def test_a_stall_before_the_first_mesh_times_out_too(job):
    job.assert_failed("RankTimeoutError: waited 1 s in init", "cannot be known")
