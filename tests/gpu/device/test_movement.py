"""How data reaches GPUs and passes between them, and when the host waits."""

import os

import cupy
import cupyx
import numpy as np
import pytest

import distkit as dk
from distkit.core.devices import cuda
from distkit.core.transports import choice
from support.arrays import assert_same


def test_the_transport_is_the_one_that_the_run_is_about(mesh):
    expected = os.environ.get("EXPECTED_TRANSPORT") or pytest.skip("any will do")
    assert choice.report(mesh)["transport"] == expected


def test_each_transport_takes_its_own_way(mesh, machine):
    x = dk.ones((64, 3), split=0)
    before = machine.counts.copy()
    x[::-1], dk.gather(x)
    used = {
        way for way in ("nccl", "given to MPI", "downloads") if machine.counts[way] > before[way]
    }
    ways = {"local": None, "nccl": "nccl", "cuda-mpi": "given to MPI", "staged": "downloads"}
    transport = choice.report(mesh)["transport"]
    also = "downloads" if transport == "cuda-mpi" and len(mesh.devices) > 1 else None
    assert used == {ways[transport], also} - {None}


def test_messages_of_many_chunks(mesh, monkeypatch):
    if mesh.num_ranks > 1:
        monkeypatch.setattr(mesh.transport.carrier, "chunk_bytes", 256, raising=False)
    a = np.arange(60 * 50).reshape(60, 50)
    x = dk.split_data(a)
    assert_same(x[::-1], a[::-1])
    assert_same(dk.split_data(x[:, ::3], batch_axis=1), a[:, ::3])
    assert_same(dk.split_data(a if mesh.rank == 0 else None, batch_axis=1, root=0), a)


def test_single_rows_in_reverse(mesh):
    for a in (np.arange(mesh.num_devices), np.arange(mesh.num_devices * 3).reshape(-1, 3)):
        assert_same(dk.split_data(a)[::-1], a[::-1])


@pytest.mark.parametrize("shape", [(100,), (40, 3), (2, 50)])
def test_uploads_in_many_pieces(monkeypatch, shape):
    monkeypatch.setattr(cuda, "UPLOAD_BYTES", 64)
    monkeypatch.setattr(cuda, "_UPLOADS_AHEAD", 128)
    a = np.random.default_rng(0).normal(size=shape).astype(">f8")[::-1]
    assert_same(dk.split_data(a), a.astype(float))
    assert_same(dk.tensor(a, "float32"), a.astype("float32"))


def test_the_callers_pinned_array_is_free_at_once():
    a = cupyx.empty_pinned(2**16)
    a[:] = 1
    x = dk.split_data(a)
    a[:] = 2
    assert x.max().item() == 1


def test_each_piece_goes_straight_to_its_gpu(mesh, machine):
    a = np.ones((50, 4))
    before = machine.counts.copy()
    tensors = dk.split_data(a), dk.split_data(a if mesh.rank == 0 else None, root=0)
    pieces = dk.split_and_load(a, mesh.devices)
    assert (machine.counts - before).keys() <= {"uploads", "syncs", "given to MPI"}, "no peer copy"
    for shards in (pieces, *(x.local_shards for x in tensors)):
        assert [f"cuda:{shard.device.id}" for shard in shards] == list(map(str, mesh.devices))


def training_step(x, w):
    noisy = dk.normal(x, 0.1)
    frames = dk.unfold(dk.concat([noisy[::-1], dk.roll(x, 3, 0)])[2:], 0, 4).mean(axis=1)
    scores = dk.clip(dk.tanh(frames @ w), -0.9, 0.9).cumsum(0)
    spectrum = abs(dk.fft.irfft(dk.fft.rfft(scores)))
    loss = dk.logsumexp(dk.pad(spectrum, 1)) + scores.std() + scores.max() + scores.argmax() % 2.0
    loss.backward()
    with dk.no_grad():
        w -= 0.1 * w.grad
        w[0] = np.zeros(4)
    return loss


def test_a_training_step_never_waits_for_a_gpu_unless_values_are_compared(machine):
    mesh = dk.init(check="calls", seed=0, timeout=120)
    if choice.report(mesh)["transport"] not in ("local", "nccl"):
        pytest.skip("MPI must wait for the GPU")
    x = dk.normal(shape=(30, 3), split=0).requires_grad_()
    w = dk.ones((3, 4), requires_grad=True)
    before = machine.counts.copy()
    loss = training_step(x, w)
    assert not {"syncs", "downloads"} & (machine.counts - before).keys()
    assert np.isfinite(loss.item())
    assert machine.counts["syncs"] == before["syncs"] + 1


def test_peer_copies_do_not_wait_for_each_other(mesh, machine):
    if len(set(map(str, mesh.devices))) < 2 or mesh.num_ranks > 1:
        pytest.skip("needs several GPUs in one process")
    x = dk.ones((12, 12), split=0)
    mesh.barrier()
    machine.peer_waits.clear()
    dk.split_data(x, batch_axis=1)
    assert machine.peer_waits == [0] * (mesh.num_devices * (mesh.num_devices - 1))


def test_work_follows_the_callers_stream(mesh):
    a = np.arange(3000.0).reshape(1000, 3)
    mesh.barrier()
    with cupy.cuda.Stream(non_blocking=True):
        x = dk.split_data(a) * 2
        assert_same(x[::-1] + x.sum(0), 2 * (a[::-1] + a.sum(0)))
        mesh.barrier()
