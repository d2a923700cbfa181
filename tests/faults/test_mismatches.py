"""Ranks that disagree all get a MismatchError that says who, what, where and what to do."""

import pytest

from faults.jobs import Job, running

pytestmark = pytest.mark.mpi

CALLS, ARGUMENTS = "the same distkit calls", "the same arguments"
DATA, DRAWS = "Seed the generator", "the same seed"

# A statement in which rank 2 is `odd`, and what the message must say.
CASES = {
    "op": ("x.sum() if odd else x.max()", "rank 2: sum at", "rank 0 and rank 1: max at", CALLS),
    "local op": ("(x * 2 if odd else x + 2).sum()", "rank 2: multiply at", "1: add at", CALLS),
    "extra call": ("(-x if odd else x).sum()", "rank 2: negative at", "1: sum at", CALLS),
    "barrier": ("mesh.barrier() if odd else x.sum()", "rank 2: barrier at", "1: sum at"),
    "shape": ("dk.zeros(5 + odd, split=0).sum()", "zeros:", "`shape`", "2: 6 at", "1: 5 at"),
    "data shape": ("dk.split_data(np.ones(5 + odd)).sum()", "`data`", "2: float64 (6,)"),
    "dtype": ("x.astype('f4' if odd else 'f8').sum()", "astype:", "`dtype`", "2: 'f4'", ARGUMENTS),
    "scalar": ("(x * (1.5 + odd)).sum()", "multiply:", "rank 2: 2.5 at", "rank 1: 1.5 at"),
    "NumPy scalar": ("(x * np.float32(odd)).sum()", "rank 2: 1.0 at", "rank 1: 0.0 at"),
    "keyword": ("x.sum(keepdims=True) if odd else x.sum()", "`keepdims`", "2: True", "1: False"),
    "slice": ("x[odd:].sum()", "`index`", "rank 2: slice(1, None, None)"),
    "one index": (
        "with sampling: i = dk.zeros(999, int); i[5] = 11 * odd; dk.ones(12, split=0)[i]",
        "index:",
        "`checksum`",
    ),
    "changed row": (
        "y = x.copy(); row = y[None, 7]; y += 1; odd and row.numpy(); y.sum()",
        "rank 2: reading a view of a split tensor that has changed at",
    ),
    "repeated operator": ("sum(x * k for k in (3, 3, 3, 4, 4, 4, 3 + odd)).sum()", "2: 4 at"),
    "root": ("x.numpy(root=odd)", "numpy:", "`root`", "rank 2: 1 at"),
    "seed": ("dk.seed(odd); dk.normal(shape=9, split=0).sum()", "2: {'seed': 1, ", DRAWS),
    "draws": (
        "dk.seed(0); odd and dk.uniform(); dk.uniform(shape=9, split=0).sum()",
        "rank 2: {'seed': 0, 'draws': 1}",
        DRAWS,
    ),
    "init seed": ("dk.init(seed=odd)", "init:", "`seed`", "rank 2: 1"),
    "init check": ("dk.init(check='off' if odd else 'calls')", "`check`", "rank 2: 'off'"),
    "host data": ("dk.split_data(noise(9999, 7)).sum()", "split_data:", "`data`", "digest", DATA),
    "strided data": ("dk.split_data(noise(999, 7).T[::-1]).sum()", "`data`", DATA),
    "operand": ("(x + noise(12)).sum()", "add:", "`x2`", DATA),
    "list": ("dk.split_data(noise(5000).tolist()).sum()", "a list of 5000", DATA),
    "nested list": ("dk.split_data(noise(50, 50, 3).tolist()).sum()", "`data`", DATA),
    "concat": ("dk.concat([np.ones(1)] * 99 + [noise(2), x]).sum()", "concat:", "`tensors`"),
    "weights": ("w = dk.tensor(noise(12)); x @ w", "matmul:", "`b`", "replicated", DATA),
    "updated weights": ("w = dk.ones(12); x @ w; w -= odd; x @ w", "matmul:", "`b`", DATA),
    "assigned weights": ("w = dk.ones(12); x @ w; w[3] = odd + 1; x @ w", "`b`", DATA),
    "requires_grad": ("x.detach().requires_grad_(bool(odd)).sum()", "`x`", "requires_grad"),
    "backward": (
        "w = dk.ones(12, requires_grad=True); ((x @ w) * (odd + 1)).backward()",
        "backward:",
        "first value 132.0",
    ),
    "backward alone": (
        "loss = x @ dk.ones(12, requires_grad=True); loss.backward() if odd else x.max()",
        "rank 2: backward at",
    ),
    "batches": ("next(dk.batches(np.ones(9), batch_size=3 + odd))[0].sum()", "`batch_size`"),
    "shuffle": (
        "next(dk.batches(np.ones(9), batch_size=3, shuffle=True, seed=odd))[0].sum()",
        "batches:",
        "`seed`",
    ),
    "all_reduce op": ("dk.all_reduce([np.ones(3)], 'max' if odd else 'sum')", "rank 2: 'max'"),
    "all_reduce shape": ("dk.all_reduce([np.ones(3 + odd)])", "all_reduce", "rank 2", "(4,)"),
    "broadcast": ("dk.broadcast([np.ones(3)], root=odd)", "broadcast:", "`root`"),
    "long ago": ("y = x + odd; [-x for _ in range(3000)]; y.sum()", "add:", "rank 2: 1 at"),
    "past the journal": ("[-x for _ in range(3000)]; (x + odd).sum()", "mesh.barrier() in between"),
    "one value": (
        "a = np.zeros(9999); a[5] = odd; dk.split_data(a).sum()",
        "`data`",
        DATA,
    ),
    "one row": ("dk.ones((1000, 10), split=0).__add__(odd_row()).sum()", "add:", DATA),
    "one row of a tensor": ("(dk.ones((1000, 10), split=1) * dk.tensor(odd_row())).sum()", DATA),
    "one row, transposed": ("(dk.ones((3, 10), split=0) @ dk.tensor(odd_row()).T).sum()", DATA),
    "one row, written later": (
        "y, w = dk.ones(999, split=0), dk.ones((999, 9)); y @ w; w[5] = odd; y @ w",
        DATA,
    ),
    "one row of an array, written later": (
        "y, a = dk.ones(999, split=0), np.ones((999, 9)); y @ a; a[5] = odd; y @ a",
        DATA,
    ),
    "one row of a copy of a file": ("dk.split_data(mapped(f'{rank}.npy', odd)).sum()", DATA),
    "one row of a private map": (
        "a = mapped('same.npy', 0, 'c'); a[5] = odd; dk.split_data(a).sum()",
        DATA,
    ),
    "other rows of a map": ("dk.split_data(mapped('rows.npy', 1)[odd:][: 2**21]).sum()", DATA),
    "other processors": (
        "on_chip(odd); (dk.ones(9, split=0) + noise(9)).sum()",
        "rounded differently",
        "rank 2: chip 1",
    ),
    "other versions": (
        "with patch.object(dk, '__version__', str(odd)): dk.init()",
        "versions of distkit",
        "rank 2: 1",
    ),
    "one value of a list": ("dk.split_data([0] * 5 + [odd] + [0] * 9999).sum()", "`data`"),
}

PREAMBLE = """
odd = int(rank == 2)
noise = lambda *shape: np.random.default_rng(rank).random(shape)
from unittest.mock import patch

sampling = dk.init(check="calls", set_default=False)

def odd_row():
    table = np.ones((1000, 10))
    table[5] += odd
    return table

def mapped(path, fifth, mode="r"):
    if rank == 0 or path[0].isdigit():
        np.lib.format.open_memmap(path, "w+", float, (2**21 + 1,))[5] = fifth
    mesh.barrier()
    return np.load(path, mode)

def on_chip(name):
    with patch("distkit.core.mesh._platform", lambda: f"chip {name}"):
        dk.init()
"""
CASE = """
try:
    {statement}
except dk.MismatchError as error:
    tell({name!r}, str(error))
assert x.sum().item() == 66
"""
ALL_CASES = Job(
    PREAMBLE + "".join(CASE.format(name=name, statement=case[0]) for name, case in CASES.items())
)


@running(ALL_CASES)
@pytest.mark.parametrize("name", CASES)
def test_every_rank_is_told(job, name):
    statement, *phrases = CASES[name]
    messages = job.told(name)
    assert list(messages) == [0, 1, 2], job.err
    assert len(set(messages.values())) == 1
    for phrase in [*phrases, job.place(statement)]:
        assert phrase in messages[0]


@running(ALL_CASES)
def test_the_mesh_works_after_each_caught_mismatch(job):
    job.assert_clean()


UNSEEDED = "dk.split_data(np.random.rand(100, 4)).mean()"


@running(one_host=Job(UNSEEDED), two_hosts=Job(UNSEEDED, two_hosts=True))
def test_an_uncaught_mismatch_ends_the_job_with_one_report(job):
    job.assert_failed("MismatchError: split_data", "rank 2: float64", job.place("np.random.rand"))


@running(Job("y = x + rank"))
def test_a_mismatch_after_the_last_communication_is_found_at_the_end(job):
    job.assert_failed("MismatchError: add", "rank 2: 2 at", job.place("x + rank"), tracebacks=0)
    assert job.err.count("MismatchError") == 1


@running(
    Job(
        """
        tell("sum", (x + rank).sum().item())
        tell("gathered", x[::-1].numpy().tolist())
        """,
        options="check='off'",
    )
)
def test_with_the_check_off_nothing_is_compared(job):
    job.assert_clean()
    assert job.told("sum") == dict.fromkeys(range(3), 66 + 4 * (0 + 1 + 2))
    assert job.told("gathered")[1] == list(range(11, -1, -1))


CHEAP = """
import resource
table = np.ones((1000, 10))
table[5] += rank
with dk.init(check="calls", set_default=False):
    tell("sampled", (dk.ones((1000, 10), split=0) + table).sum().item())

np.lib.format.open_memmap(f"{rank}.npy", "w+", float, (2**21,))[5] = 7
modes = "r", "r" if rank else None
tell("copies", [dk.split_data(np.load(f"{rank}.npy", mode)).sum().item() for mode in modes])

if rank == 0:
    np.memmap("sparse", "u1", "w+", shape=2**30)
mesh.barrier()
large = np.memmap("sparse", "u1", "r").reshape(2**10, -1)
next(iter(dk.batches(large, batch_size=8)))
dk.take(large, dk.arange(4, split=0), axis=0)
tell("MiB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


@running(Job(CHEAP, ranks=2))
def test_what_is_not_read_whole(job):
    job.assert_clean()
    assert job.told("sampled") == {0: 20000, 1: 20000}
    assert job.told("copies")[0] == [7, 7]
    assert max(job.told("MiB").values()) < 512


# A barrier, a route and a broadcast have small signatures, some of them one bit apart.
EACH_BIT = """
missed = []
for bit in range(63):
    try:
        mesh.transport.check(rank << bit)
        missed.append(bit)
    except dk.MismatchError:
        pass
tell("missed", missed)
"""


@running(Job(EACH_BIT, ranks=2))
def test_signatures_that_differ_in_one_bit_do_not_agree(job):
    assert job.told("missed") == {0: [], 1: []}
