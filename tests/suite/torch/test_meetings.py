"""What the shards' meetings need of the transport."""

import time

import pytest


def test_ranks_confer_once_they_know_the_room(mesh):
    transport, expected = mesh.transport, [b"x" * 9000 * rank for rank in range(mesh.num_ranks)]
    own = expected[mesh.rank]
    assert transport.confer(own) in (None, expected)
    assert transport.confer(own) == expected
    assert transport.confer(own if mesh.rank else None) is None
    assert transport.confer(mesh.rank) == list(range(mesh.num_ranks))


def test_a_waiting_rank_runs_its_errand(mesh):
    if mesh.num_ranks == 1:
        pytest.skip("one rank never waits")

    def errand():
        if not sent:
            sent.append(mesh.comm.isend("from the errand", 1))
        return sent[0].Test()

    sent = []
    if mesh.rank == 1:
        deadline = time.monotonic() + 30
        while not (has_come := mesh.comm.iprobe(0)) and time.monotonic() < deadline:
            time.sleep(0.001)
    with mesh.transport.while_waiting(errand if mesh.rank == 0 else lambda: True):
        mesh.transport.share(None)
    if mesh.rank == 1:
        assert mesh.comm.recv(source=0) == "from the errand" and has_come
