"""`all_reduce` and `broadcast` on other libraries' GPU arrays, and on meshes of either kind."""

import cupy
import numpy as np
import pytest

import distkit as dk


class Foreign:
    """An array of some other library, known only through DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def values(rank, size):
    return np.arange(size, dtype="float32") + rank


@pytest.mark.parametrize("devices", [None, "cpu"])
@pytest.mark.parametrize("size", [0, 6, 300_000])
def test_host_and_gpu_arrays_together(devices, size):
    mesh = dk.init(devices)
    own = values(mesh.rank, size)

    def fresh():
        gpu = [cupy.asarray(own), cupy.asarray(own), cupy.asarray(own.repeat(2))[::2]]
        host = own.copy()
        return [gpu[0], Foreign(gpu[1]), gpu[2], host], [*gpu, host]

    total = sum(values(rank, size) for rank in range(mesh.num_ranks))
    last = mesh.num_ranks - 1
    for call, expected in [
        (dk.all_reduce, total),
        (lambda arrays: dk.all_reduce(arrays, "mean"), total / mesh.num_ranks),
        (lambda arrays: dk.broadcast(arrays, last), values(last, size)),
    ]:
        given, results = fresh()
        call(given)
        for result in results:
            np.testing.assert_allclose(cupy.asnumpy(result), expected, 1e-6)


def test_a_replica_on_each_gpu(mesh):
    replicas = [device.put(np.ones(70_000)) for device in mesh.devices]
    dk.all_reduce([replicas])
    for replica in replicas:
        np.testing.assert_array_equal(replica.get(), np.full(70_000, mesh.num_devices))
    if mesh.num_ranks == 1 and len(set(map(str, mesh.devices))) > 1:
        with pytest.raises(ValueError, match="several GPUs"):
            dk.all_reduce(replicas)


def test_a_large_array_is_not_copied(mesh):
    array, pool = cupy.ones(2**18), cupy.get_default_memory_pool()
    pool.free_all_blocks()
    # Room for the slices that arrive from the other ranks, and not for a copy.
    pool.set_limit(size=pool.total_bytes() + array.nbytes - 1024)
    try:
        dk.broadcast([Foreign(array)])
        if mesh.num_ranks <= 2:
            dk.all_reduce([Foreign(array)])
            assert array[-1].item() == mesh.num_ranks
    finally:
        pool.set_limit(size=0)


def test_pytorch_cuda_tensors(mesh):
    if "standin" in cupy.__version__:
        pytest.skip("PyTorch cannot use the stand-in")
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    weight = torch.full((1000,), float(mesh.rank), device=str(mesh.devices[0]), requires_grad=True)
    (weight * (mesh.rank + 1)).sum().backward()
    dk.broadcast([weight], mesh.num_ranks - 1)
    dk.all_reduce([weight.grad], "max")
    assert weight.tolist() == [mesh.num_ranks - 1] * 1000
    assert weight.grad.tolist() == [mesh.num_ranks] * 1000
