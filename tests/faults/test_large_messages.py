"""Messages are cut into chunks, so their size has no limit."""

from dataclasses import replace

import pytest

from faults.jobs import Job, running

pytestmark = pytest.mark.mpi

LIMIT = 96
CUT = Job(f"""
    from distkit.core.transports.carriers import host
    host.HostCarrier.chunk_bytes = host.COLLECTIVE_BYTES = {LIMIT}

    class Measured:
        sizes = []
        def __init__(self, comm):
            self.comm = comm
        def __getattr__(self, name):
            def call(*args):
                self.sizes.append(next(a[0].nbytes for a in args if type(a) is tuple))
                return getattr(self.comm, name)(*args)
            return call

    mesh.transport.carrier.comm = Measured(mesh.transport.carrier.comm)
    for shape, dtype in [((90001,), "u1"), ((7, 50, 3), "f8"), ((2, 41), "c16")]:
        data = np.random.default_rng(0).integers(0, 100, shape).astype(dtype)
        x = dk.split_data(data if rank == 1 else None, root=1)
        assert np.array_equal(x.local(), np.array_split(data, 3)[rank])
        assert np.array_equal(x.numpy(), data)
        assert np.array_equal(x.numpy(root=2), data if rank == 2 else None)
        moved = dk.split_data(x, batch_axis=-1, counts=[1, 0, shape[-1] - 1])
        assert np.array_equal(moved.numpy(), data)
        assert np.array_equal(x[::-1].numpy(), data[::-1])
        assert np.array_equal(x.sum(0).numpy(), data.sum(0))
    tell("largest", max(Measured.sizes))
""")


@running(one_host=CUT, two_hosts=replace(CUT, two_hosts=True))
def test_with_a_small_limit(job):
    job.assert_clean()
    assert job.told("largest") == dict.fromkeys(range(3), LIMIT)


# A period of 251 shows a chunk that lands at a wrong power of two.
FULL_SIZE = Job(
    """
    n, block = 2**31 + 1001, np.tile(np.arange(251, dtype="u1"), 2**16)

    def is_right(array):
        parts = (array[i : i + block.size] for i in range(0, n, block.size))
        return array.size == n and all(np.array_equal(p, block[: p.size]) for p in parts)

    x = dk.split_data(np.resize(block, n) if rank == 0 else None, counts=[0, n], root=0)
    tell("scatter", rank == 0 or is_right(x.local()))
    x = dk.split_data(x, counts=[n, 0])
    tell("re-split", rank == 1 or is_right(x.local()))
    gathered = x.numpy(root=1)
    tell("gather", rank == 0 or is_right(gathered))
    del gathered
    tell("all-gather", is_right(x.numpy()))
    """,
    ranks=2,
)


@pytest.mark.slow
@pytest.mark.timeout(1000)
def test_past_2_to_the_31_elements(tmp_path):
    job = FULL_SIZE.run(tmp_path, timeout=900)
    job.assert_clean()
    for step in ("scatter", "re-split", "gather", "all-gather"):
        assert job.told(step) == {0: True, 1: True}
