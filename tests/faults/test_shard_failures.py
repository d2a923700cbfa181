"""A failure inside one shard: the cause on its rank, RankError on the others."""

from dataclasses import replace

import pytest

from faults.jobs import Job, running

pytestmark = pytest.mark.mpi

# Of x's 12 rows, rank 2 holds 8 to 11.
DIVIDES = Job("""
    with np.errstate(all="raise"):
        (1 / (x - 9)).sum()
""")


@running(
    one_host=DIVIDES,
    two_hosts=replace(DIVIDES, two_hosts=True),
    check_off=replace(DIVIDES, options="check='off'"),
)
def test_uncaught_the_cause_alone_is_shown(job):
    job.assert_failed("distkit: rank 2 failed:", "FloatingPointError: divide by zero")


RECOVERS = Job("""
    def attempt(name, fn):
        try:
            with np.errstate(all="raise"):
                tell(name, ["returned", fn().item()])
        except Exception as error:
            tell(name, [type(error).__name__, str(error)])

    attempt("everywhere", lambda: ((x + 1) / 0).sum())
    attempt("after everywhere", x.sum)
    attempt("divide", lambda: (1 / (x - 9)).sum())
    attempt("after divide", x.sum)
    dk.init()
    x = dk.arange(12.0, split=0)
    attempt("after init", x.sum)
    attempt("memory", lambda: dk.map_shards(lambda a: np.empty(1 << 60, "u1") if 9 in a else a, x))
    dk.init()
    attempt("after memory", dk.arange(12.0, split=0).sum)
    attempt("last", lambda: (1 / (dk.arange(12.0, split=0) - 9), dk.tensor(0))[1])
""")


@running(RECOVERS)
@pytest.mark.parametrize(
    ("name", "kind"), [("divide", "FloatingPointError"), ("memory", "MemoryError")]
)
def test_caught_the_others_get_a_rank_error(job, name, kind):
    told = job.told(name)
    assert told[2][0] == kind
    for rank in (0, 1):
        assert told[rank][0] == "RankError"
        assert "rank 2 failed" in told[rank][1] and kind in told[rank][1]


@running(RECOVERS)
def test_the_mesh_is_unusable_until_init(job):
    told = job.told("after divide")
    assert [kind for kind, _ in told.values()] == ["RankError"] * 3
    assert all("init() makes a new one" in text for _, text in told.values())
    for name in ("after init", "after memory"):
        assert list(job.told(name).values()) == [["returned", 66]] * 3


@running(RECOVERS)
def test_the_same_failure_on_every_rank_harms_nothing(job):
    assert [kind for kind, _ in job.told("everywhere").values()] == ["FloatingPointError"] * 3
    assert list(job.told("after everywhere").values()) == [["returned", 66]] * 3


@running(RECOVERS)
def test_a_handled_failure_that_nobody_waits_for_is_no_error(job):
    assert [kind for kind, _ in job.told("last").values()] == [
        *["returned"] * 2,
        "FloatingPointError",
    ]
    job.assert_clean()


NAMES = Job("""
    from unittest.mock import patch

    def attempt(name, fn):
        try:
            fn()
        except (MemoryError, dk.RankError) as error:
            tell(name, str(error))

    calls = {
        "ghosts": lambda x, row: x[2:] + x[:-2],  # ghosts
        "changed row": lambda x, row: 1 - row,  # changed row
        "part of a changed row": lambda x, row: row[1:],  # part of a changed row
    }
    for name, call in calls.items():
        dk.init()
        x = dk.ones((24, 2), split=0)
        row = x[7]
        for _ in range(3):  # after which it is looked up
            call(x, row)
            x += 1
        tell("compared", rank == 0 and row == "auto")  # which needs no values
        fail = lambda: dk.map_shards(lambda a: np.empty(1 << 60, "u1"), x)
        attempt(name, fail if rank == 2 else lambda: call(x, row))

    dk.init()
    x = dk.ones((6, 6), split=0)
    if rank == 2:
        patch.object(type(x.mesh.devices[0]), "copy_all", side_effect=MemoryError).start()
    attempt("copy", lambda: (dk.split_data(x, batch_axis=1), x.mesh.barrier()))
""")


@running(NAMES)
@pytest.mark.parametrize(
    ("name", "op"),
    [("ghosts", "add"), ("changed row", "subtract"), ("part of a changed row", "__getitem__")],
)
def test_the_others_name_a_repeated_operator_and_its_line(job, name, op):
    wanted = f"rank 2 failed, so {op} at {job.folder / job.place(f'# {name}')} cannot go on"
    assert all(wanted in job.told(name)[rank] for rank in (0, 1)), job.told(name)


@running(NAMES)
def test_the_others_hear_of_a_copy_that_fails_after_the_messages(job):
    assert all("rank 2 failed" in job.told("copy")[rank] for rank in (0, 1))
    job.assert_clean()


@running(
    Job("""
    try:
        with np.errstate(all="raise"):
            y = 1 / (x - 9)
    except FloatingPointError:
        time.sleep(100)
    y.sum()
    """)
)
def test_a_rank_that_swallows_its_failure_is_named_by_one_other(job):
    job.assert_failed("RankError: rank 2 failed", "FloatingPointError", job.place("y.sum()"))


@running(
    Job("""
    dk.init(comm=mesh.comm.Split(rank > 0))
    if rank == 0: time.sleep(100)
    with np.errstate(all="raise"):
        (1 / (dk.arange(12.0, split=0) - 9)).sum()
    """)
)
def test_on_a_sub_communicator_the_cause_is_shown_too(job):
    job.assert_failed("distkit: rank 2 failed:", "FloatingPointError")
