"""A rank with little to move posts it all at once. Its peers need not have so little."""

import pytest

from faults.jobs import Job, running

pytestmark = pytest.mark.mpi

# Ranks 0 and 1 always have a few arrays for each other. `extra` goes from rank 1 to rank 2.
MIXED = Job("""
    from distkit.core.devices.dtypes import bfloat16

    carrier, at_once = mesh.transport.carrier, []
    post = carrier._at_once
    carrier._at_once = lambda *args: at_once.append(name) or post(*args)

    def few(sender):
        # Too large for MPI to send before it is asked for, which shows a buffer freed early.
        a = np.arange(3600.0).reshape(-1, 6) + sender
        return [a, a[:0], a[::-1, 1::2], a[3, 4, ...], a.T, np.broadcast_to(a[0] > 2, (5, 6))]

    def landing(a, gap):
        return np.zeros((*a.shape, gap), a.dtype)[..., 0]

    extras = {
        "nothing": [],
        "large": [np.arange(300_000.0)],
        "strided": [np.arange(40_000.0).reshape(200, 200).T],
        "many": [np.full(3, number) for number in range(300)],
        "bfloat16": [np.arange(9).astype(bfloat16())],
    }
    for name, extra in extras.items():
        for gap in (1, 2):
            sends = [{1: few(0)}, {0: few(1), 2: extra}, {}][rank]
            wanted = [{1: few(1)}, {0: few(0)}, {1: extra}][rank]
            receives = {peer: [landing(a, gap) for a in wanted[peer]] for peer in wanted}
            calls = []
            mesh.barrier()
            mesh.transport.transfer(sends, receives, lambda: calls.append(np.ones(3600)))
            assert len(calls) == 1
            for peer, arrays in wanted.items():
                assert all(map(np.array_equal, receives[peer], arrays)), (name, gap)
    tell("at once", sorted(set(at_once)))
""")


@running(MIXED)
def test_brief_messages_meet_brief_ones_and_chunked_ones(job):
    job.assert_clean()
    always = ["bfloat16", "large", "many", "nothing", "strided"]
    assert job.told("at once") == {0: always, 1: ["nothing"], 2: ["nothing", "strided"]}
