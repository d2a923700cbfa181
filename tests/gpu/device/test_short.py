"""What `make gpu-check` runs first, on every mesh: each path once, with few kernels to compile."""

import copy

import cupy
import numpy as np
import pytest

import distkit as dk
from support.arrays import assert_close, assert_same

TABLE = np.random.default_rng(0).normal(size=(9, 4))


def test_rows_move_and_gradients_return(mesh):
    assert mesh.devices[0].kind == "cuda"
    x, w = dk.split_data(TABLE, counts=[5, 0, 4]), dk.ones(4, requires_grad=True)
    assert_same(dk.split_data(x, batch_axis=1), TABLE)
    (x[1:] @ w - x[:-1, 0]).sum().backward()
    assert_close(w.grad, TABLE[1:].sum(0))


def test_arrays_are_summed_over_ranks(mesh):
    dk.all_reduce([total := mesh.devices[0].put(np.ones(300_000))])
    assert (total.get() == mesh.num_ranks).all()


def test_draws_have_the_hosts_bits():
    drawn = dk.normal(shape=1000, split=0).numpy()
    with dk.init("cpu", seed=0, set_default=False):
        assert_same(dk.normal(shape=1000, split=0), drawn)


# Importing PyTorch on every mesh is too slow for `make test`.
@pytest.mark.ci_only
@pytest.mark.parametrize("kind", ["cpu", "cuda"])
def test_a_pytorch_model_trains_as_in_one_process(mesh, kind):
    torch = pytest.importorskip("torch")
    if kind == "cuda" and ("standin" in cupy.__version__ or not torch.cuda.is_available()):
        pytest.skip("PyTorch has no GPU here, so no model ran on CUDA")
    nn, device = torch.nn, str(mesh.devices[0]) if kind == "cuda" else "cpu"
    torch.manual_seed(0)
    layers = nn.Conv1d(1, 3, 2), nn.Tanh(), nn.Flatten(), nn.Linear(9, 2)
    model = nn.Sequential(*layers).to(device, torch.float64)
    plain, parallel = copy.deepcopy(model), dk.torch.DataParallel(model)
    inputs, labels = TABLE[:, None], np.arange(9) % 2
    batch = [dk.split_data(a, counts=[5, 0, 4]) for a in (inputs, labels)]
    whole = [torch.tensor(a, device=device) for a in (inputs, labels)]
    optimizer = torch.optim.SGD([*model.parameters(), *plain.parameters()], 0.1, 0.9)
    for _ in range(3):
        optimizer.zero_grad()
        loss = parallel.backward(lambda x, y: nn.functional.cross_entropy(model(x), y), *batch)
        (expected := nn.functional.cross_entropy(plain(whole[0]), whole[1])).backward()
        optimizer.step()
        assert loss.item() == pytest.approx(expected.item())
    torch.testing.assert_close(model.state_dict(), plain.state_dict())
