"""The shared memory in which ranks of one host see that they agree."""

import mmap
import random
from dataclasses import replace

import numpy as np
import pytest

from distkit.core.transports.agreement._board import (
    DIFFERENT,
    SEAT_BYTES,
    collect,
    dissent,
    meet,
    post,
)
from faults.jobs import Job, running

DISSENT = None


def play(board, rank, rounds, heard):
    """One rank's part, which yields wherever another rank may take a turn."""
    for number, (digests, sizes) in enumerate(rounds, 1):
        yield
        if digests[rank] is DISSENT:
            dissent(board, rank, number)
            continue
        while (verdict := meet(board, rank, number, digests[rank], sizes[rank])) is None:
            yield
        heard[number][rank] = verdict
        # After a mismatch ranks wait for each other in the all-reduce; after a failure they do not.
        while verdict == DIFFERENT and DISSENT not in digests and len(heard[number]) < len(sizes):
            yield


def take_turns(rng, playing):
    while playing:
        player = rng.choice(playing)
        if "end" in [next(player, "end") for _ in range(rng.randint(1, 6))]:
            playing.remove(player)


@pytest.mark.parametrize("seed", range(20))
def test_every_rank_hears_the_right_verdict_however_far_others_run_ahead(seed):
    rng, ranks = random.Random(seed), 2 + seed % 3
    rounds = [
        (rng.choices([7, 8, DISSENT], [10, 1, 2], k=ranks), rng.choices(range(99), k=ranks))
        for _ in range(200)
    ]
    board = memoryview(mmap.mmap(-1, SEAT_BYTES * ranks))
    heard = {number: {} for number in range(1, len(rounds) + 1)}
    take_turns(rng, [play(board, rank, rounds, heard) for rank in range(ranks)])
    for (digests, sizes), verdicts in zip(rounds, heard.values()):
        right = max(sizes) if len(set(digests)) == 1 else DIFFERENT
        assert verdicts == {r: right for r, digest in enumerate(digests) if digest is not DISSENT}


def letter(number, sender, receiver):
    """Arrays of all kinds of strides. Now and then one rank has too much for the board."""
    a = np.arange(24).reshape(4, 6) + 100 * sender + 1000 * receiver + 10_000 * number
    large = [np.zeros(5000)] * (number % 7 == sender)
    return [
        a,
        a[:0],
        a[::-1, 1::2],
        a[3, 4, ...],
        a.T.astype("u1"),
        np.broadcast_to(a[0], (2, 6)),
        *large,
    ]


def correspond(board, rank, ranks, delivered):
    others = [other for other in range(ranks) if other != rank]
    for number in range(1, 60):
        wanted = {other: letter(number, other, rank) for other in others}
        receives = {
            other: [np.zeros((*a.shape, 2), a.dtype)[..., 0] for a in arrays]
            for other, arrays in wanted.items()
        }
        fits = post(board, rank, {other: letter(number, rank, other) for other in others}, receives)
        yield
        while (is_large := meet(board, rank, number, 7, not fits)) is None:
            assert not collect(board, rank, receives)
            yield
        yield
        if not is_large:
            assert collect(board, rank, receives)
            assert all(all(map(np.array_equal, receives[r], wanted[r])) for r in others)
            delivered[rank].append(number)


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_mail_arrives_however_far_others_run_ahead(ranks):
    rng, board = random.Random(ranks), memoryview(mmap.mmap(-1, SEAT_BYTES * ranks))
    delivered = [[] for _ in range(ranks)]
    take_turns(rng, [correspond(board, rank, ranks, delivered) for rank in range(ranks)])
    assert delivered == [[number for number in range(1, 60) if number % 7 >= ranks]] * ranks


HAS_BOARD = Job("tell('board', mesh.transport.control.board is not None); x.sum()")
AS_IN_CONDA = "vars(os).pop('memfd_create', None)"
NO_SHARED_FOLDER = """
import tempfile
tempfile.TemporaryFile = lambda dir, real=tempfile.TemporaryFile, **kw: real(dir=dir + "/no", **kw)
"""
NO_ROOM = """
def refuse(*args):
    raise OSError(28, "No space left on device")
os.posix_fallocate = refuse
"""
# What a rank in a container of its own finds under rank 0's process id.
ANOTHER_PROCESS = """
if rank == 1:
    os.stat = lambda path, real=os.stat, **kw: real("job.py" if "/fd/" in str(path) else path, **kw)
"""


@pytest.mark.mpi
@running(plain=HAS_BOARD, conda=replace(HAS_BOARD, before=AS_IN_CONDA))
def test_ranks_of_one_host_have_a_board(job):
    assert (job.status, job.err) == (0, "")
    assert list(job.told("board").values()) == [True] * 3


@pytest.mark.mpi
@running(
    two_hosts=replace(HAS_BOARD, two_hosts=True),
    not_linux=replace(HAS_BOARD, before=NO_SHARED_FOLDER),
    no_room=replace(HAS_BOARD, before=NO_ROOM),
    containers=replace(HAS_BOARD, before=ANOTHER_PROCESS),
)
def test_other_ranks_do_without(job):
    job.assert_clean()
    assert list(job.told("board").values()) == [False] * 3


SHARING = Job("tell('shared', [mesh.transport.share(n) for n in (7, rank, 7, rank // 2, 8)])")


@pytest.mark.mpi
@running(board=SHARING, two_hosts=replace(SHARING, two_hosts=True))
def test_ranks_share_equal_and_unequal_values_in_turn(job):
    """Without a board, the check itself finds that values are equal, and none then travel."""
    job.assert_clean()
    wanted = [[7, 7, 7], [0, 1, 2], [7, 7, 7], [0, 0, 1], [8, 8, 8]]
    assert list(job.told("shared").values()) == [wanted] * 3


@pytest.mark.mpi
@running(
    Job(
        """
        from mpi4py import MPI
        every_other = MPI.DOUBLE.Create_vector(2**20, 1, 2).Commit()  # the sender must pack it
        if rank == 0:
            sending = mesh.comm.Isend([np.ones(2**21), 1, every_other], 1)
        else:
            mesh.comm.Recv(np.empty(2**20), 0)
        tell("sum", x.sum().item())
        if rank == 0:
            sending.Wait()
        every_other.Free()
        """,
        ranks=2,
    )
)
def test_the_users_messages_move_while_their_sender_waits(job):
    job.assert_clean()
    assert job.told("sum") == {0: 66, 1: 66}


@pytest.mark.mpi
@running(
    Job(
        """
        control, clock = mesh.transport.control, time.monotonic
        x.sum()
        if rank == 0:  # its clock passes the timeout just as it turns from the board to messages
            before = control.rounds
            time.monotonic = lambda: clock() + 10_000 * (control.rounds > before)
            time.sleep = lambda seconds, nap=time.sleep: (tell("waiting"), nap(seconds))
        else:
            wait_to_be_told("waiting" if rank == 1 else "never", by=0)
        x.max() if rank else x.sum()
        """
    )
)
def test_time_at_the_board_counts_towards_the_timeout(job):
    job.assert_failed("RankTimeoutError", "no answer from rank 2")
