"""Healthy programs are left alone."""

import sys
import textwrap
from dataclasses import replace

import pytest

from faults.jobs import Job, running
from support.ranks import run_python, run_script

pytestmark = pytest.mark.mpi

CASES = {
    "rank 0 prints": """
        w = dk.ones(12, requires_grad=True)
        loss = (x * w).sum()
        loss.backward()
        if rank == 0:
            print("loss", loss.item(), x, w.grad, (loss / 2).numpy(), x.local_shards, x.local())
            (dk.ones(3, requires_grad=True) * 2).sum().backward()
    """,
    "own traffic": """
        from mpi4py import MPI
        for comm in (MPI.COMM_WORLD, mesh.comm):
            anything = comm.irecv()
            assert x[::-1].numpy()[0] == 11
            comm.send(rank, (rank + 1) % 3)
            assert anything.wait() == (rank - 1) % 3
            assert comm.allreduce(rank) == 3
    """,
    "caught ValueError": """
        for bad in (
            lambda: x.reshape(5, 5),
            lambda: dk.split_data(np.ones(7), even_split=True),
            lambda: dk.split_data(np.ones(7) if rank == 1 else None, 2, 0, True, root=1),
            lambda: dk.from_shards(np.ones(2, "f4" if rank else "f8")),
            lambda: dk.normal(0, x - 9),
        ):
            try:
                bad()
            except ValueError:
                continue
            raise AssertionError
    """,
    "an exception kept for debugging": """
        import code
        with contextlib.redirect_stderr(io.StringIO()):
            hook, sys.excepthook = sys.excepthook, sys.__excepthook__
            code.InteractiveInterpreter().runsource("1 / 0")
            sys.excepthook = hook
    """,
    "spellings": """
        y = x.reshape([3, 4] if rank else (np.int64(3), 4))
        [lambda: y.sum(1), lambda: dk.sum(x=y, axis=np.int64(1)), lambda: np.sum(y, 1)][rank]()
        y.mean() if rank else y.mean(axis=None, keepdims=False)
        y.astype(["float32", np.float32, np.dtype("f4")][rank]).max()
        y[np.int32(1) if rank else 1 :] * (np.float64(2) if rank else 2.0)
        y + (np.arange(12.0).reshape(3, 4).copy("F" if rank else "C"))
    """,
    "empty_replicated_target": """
        for _ in range(5):
            np.full(12, rank + 1.5)  # freed at once, so its memory comes back from `empty`
            w = dk.empty(12)
            w[:] = x
    """,
    "own data": """
        assert dk.from_shards(np.full(rank, rank)).sum().item() == 5
        own = np.full(4, rank + 1.0)
        dk.all_reduce([own], "mean", weight=rank)
        dk.broadcast([np.random.rand(3)], root=2)
        assert np.allclose(own, 8 / 3)
    """,
    "shared draws": """
        w = dk.normal(shape=12)
        for (batch,) in dk.batches(np.arange(10.0), batch_size=4, shuffle=True):
            dk.normal(batch, 0.1).sum() + x @ w
    """,
    "subprocess": """
        import subprocess
        code = "import distkit as dk; print(dk.init().num_ranks, dk.ones(4, split=0).sum().item())"
        if rank == 1:
            child = subprocess.run([sys.executable, "-c", code + "; 1 / 0"], capture_output=True)
            assert child.stdout == b"1 4.0\\n" and b"ZeroDivisionError" in child.stderr, child
    """,
    "multiprocessing": """
        import multiprocessing
        code = "import distkit as dk; assert dk.ones(4, split=0).mesh.num_ranks == 1"
        if rank == 2:
            del __file__  # or a spawned child would run this program too
            for method, then, status in [("fork", "", 0), ("fork", "1 / 0", 1), ("spawn", "", 0)]:
                context = multiprocessing.get_context(method)
                child = context.Process(target=exec, args=(f"{code}; {then}", {}))
                with contextlib.redirect_stderr(io.StringIO()):
                    child.start()
                child.join()
                assert child.exitcode == status
    """,
    "parent's tensor in a child": """
        if rank == 0 and os.fork() == 0:
            try:
                x.sum()
            except RuntimeError as error:
                os._exit("child process cannot communicate" not in str(error))
            os._exit(2)
        assert rank or os.wait()[1] == 0
    """,
    "sub-communicators": """
        dk.init(comm=mesh.comm.Split(rank == 1))
        for _ in range(1 + 2 * (rank == 1)):
            assert dk.ones(5 + rank % 2, split=0).sum().item() == 5 + rank % 2
    """,
}

MANY = Job(
    "import contextlib, io\n"
    + "".join(
        f"{textwrap.dedent(case)}\nassert x.sum().item() == 66\ntell({name!r})\n"
        for name, case in CASES.items()
    )
)


@running(one_host=MANY, two_hosts=replace(MANY, two_hosts=True))
@pytest.mark.parametrize("name", CASES)
def test_in_the_middle_of_a_program(job, name):
    assert list(job.told(name)) == [0, 1, 2], job.err
    job.assert_clean()
    assert "loss 66.0 Tensor(shape=(12,), split=0" in job.out


@running(
    Job("""
    dk.init(timeout=3)
    dk.ones(4, split=0).sum()
    if rank == 0:
        time.sleep(4.5)
        print("plotted")
    """)
)
def test_rank_0_works_on_alone_for_longer_than_the_timeout(job):
    job.assert_clean()
    assert "plotted" in job.out


@running(
    Job("""
    from mpi4py import MPI
    total = x.sum()
    MPI.Finalize()
    tell("total", (total + 1).item())
    try:
        x.sum()
    except RuntimeError as error:
        tell("refused", "MPI.Finalize() was called" in str(error))
    """)
)
def test_the_user_finalizes(job):
    job.assert_clean()
    assert list(job.told("total").values()) == [67] * 3
    assert list(job.told("refused").values()) == [True] * 3


@running(Job("x.sum()", ranks=2, before="import mpi4py; mpi4py.rc.initialize = False"))
def test_the_user_leaves_starting_mpi_to_distkit(job):
    job.assert_clean()


@running(
    Job(
        "tell('sum', x.sum().item())",
        before="""
        from mpi4py import MPI
        comm = MPI.COMM_WORLD.Split(MPI.UNDEFINED if rank == 0 else 0)
        if rank == 0: sys.exit()
        if rank == 2: time.sleep(1.5)  # so that rank 1 looks for ranks that left
        """,
        options="comm=comm",
    )
)
def test_a_rank_outside_the_communicator_may_leave(job):
    job.assert_clean()
    assert job.told("sum") == {1: 66, 2: 66}


LATE_IMPORT = """
import multiprocessing, subprocess, sys
code = "import distkit as dk; assert dk.ones(4, split=0).mesh.num_ranks == 1"

def work():
    worker = multiprocessing.get_context("fork").Process(target=exec, args=(code, {}))
    worker.start()
    worker.join()
    assert worker.exitcode == 0

work()
from mpi4py import MPI
work()
subprocess.run([sys.executable, "-c", code], check=True)
subprocess.run(["sh", "-c", '"$0" -c "$1" && true', sys.executable, code], check=True)
import distkit as dk
print(dk.init().num_ranks)
"""


def test_children_may_import_distkit_before_their_parent_does(tmp_path):
    done = run_script(LATE_IMPORT, tmp_path, 2)
    assert (done.returncode, done.stdout.count("2")) == (0, 2), done.stderr


@running(
    Job(
        "tell('sum', x.sum().item())",
        python=("sh", "-c", '"$0" "$1" && true', sys.executable),
    )
)
def test_a_wrapper_script_hands_its_rank_on(job):
    job.assert_clean()
    assert job.told("sum") == {0: 66, 1: 66, 2: 66}


@running(Job("", ranks=2, before="sys.exit()"))
def test_no_rank_ever_makes_a_mesh(job):
    job.assert_clean()


@running(
    Job(
        """
        for _ in range(5000):
            dk.init()
        tell("sum", dk.ones(5, split=0).sum().item())
        """,
        ranks=2,
    )
)
def test_init_5000_times(job):
    job.assert_clean()
    assert job.told("sum") == {0: 5, 1: 5}


@running(
    Job(
        """
        for _ in range(100):
            x = dk.roll(x, 1)
            total = x.sum()
        tell("result", [total.item(), x.numpy().tolist()])
        """,
        ranks=8,
        before="os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])",
    )
)
def test_eight_ranks_on_two_cores(job):
    job.assert_clean()
    assert list(job.told("result").values()) == [[66, [*range(8, 12), *range(8)]]] * 8


@running(
    Job(
        """
        sleep, time.sleep = time.sleep, lambda seconds: tell("slept") or sleep(seconds)
        if rank == 0: wait_to_be_told("slept", by=1)
        x.sum()
        """,
        ranks=2,
    )
)
def test_a_waiting_rank_sleeps(job):
    job.assert_clean()
    assert job.told("slept")[1]


@pytest.mark.parametrize("ranks", [None, 1])
def test_an_exception_in_a_console_aborts_nothing(tmp_path, ranks):
    """Like a notebook, the console hands errors to `sys.excepthook` and goes on."""
    source = """
        import code
        console = code.InteractiveConsole()
        console.push("from mpi4py import MPI; import distkit as dk; x = dk.ones(4, split=0)")
        console.push("dk.map_shards(lambda a: 1 / 0, x)")
        console.push("print('sum', x.sum().item())")
    """
    done = run_script(source, tmp_path, ranks)
    assert (done.returncode, done.stdout.strip()) == (0, "sum 4.0")
    assert "ZeroDivisionError" in done.stderr


def test_a_failing_test_on_one_process_aborts_nothing(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "from mpi4py import MPI\nimport distkit as dk\n"
        "def test_fails(): dk.map_shards(lambda a: 1 / 0, dk.ones(4, split=0))\n"
        "def test_passes(): assert dk.ones(4, split=0).sum().item() == 4\n"
    )
    done = run_python(["-m", "pytest", "-q", "-p", "no:cacheprovider"], cwd=tmp_path)
    assert done.returncode == 1
    assert "1 failed, 1 passed" in done.stdout
