"""The stored format. The examples are never regenerated: every release must open them."""

import json
import math
import sys
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16
from xxhash import xxh3_64_hexdigest

import distkit as dk
from support.arrays import assert_same

VERSION_1 = Path(__file__).with_name("checkpoint-v1")
VERSION_2 = Path(__file__).with_name("checkpoint-v2")
VERSION_3 = Path(__file__).with_name("checkpoint-v3")


@pytest.mark.parametrize("devices", [["cpu"], ["cpu"] * 3])
def test_version_1_opens(devices):
    mesh = dk.init(devices)
    state = dk.load_checkpoint(VERSION_1)
    assert mesh.generator.state == {"seed": 7, "draws": 2}
    w, b, tied = state["model"]
    assert_same(w, np.arange(12, dtype=np.float32).reshape(3, 4) / 8)
    assert (w.split, w.counts, w.requires_grad, tied is w) == (1, (1, 0, 3), True, True)
    assert_same(b, np.array([[1 + 2j, 3], [4, 5j]]))
    assert (b.split, b.requires_grad, b.local_shards[0].flags.f_contiguous) == (None, False, True)
    assert_same(state["mask"], np.array([True, False, True, True]))
    assert_same(state["count"], np.array(9, np.uint8))
    np.testing.assert_array_equal(state["ids"], np.array([1, 256], ">i4"), strict=True)
    np.testing.assert_array_equal(state["names"], np.array(["cat", "émeu"]), strict=True)
    assert repr(state["loss"]) == "np.float32(0.25)"
    assert state["shuffler"].state == {"seed": 3, "draws": 0}
    assert state["plain"] == {"step": 2**70, 4: (0.1, None, True), ("a", 1): ["é", -math.inf]}
    assert math.isnan(state["best"])


@pytest.mark.parametrize(
    "libraries", [(), ("torch",), pytest.param(("torch", "jax"), marks=pytest.mark.models)], ids=str
)
def test_version_2_opens(libraries, monkeypatch):
    for name in "torch", "jax":
        if name in libraries:
            pytest.importorskip(name)
        else:
            monkeypatch.setitem(sys.modules, name, None)
    mesh = dk.init(num_shards=4)
    state = dk.load_checkpoint(VERSION_2)
    assert mesh.generator.state == {"seed": 7, "draws": 0}
    assert_same(state["split"], np.array([0.5, -3, 256], bfloat16))
    assert (state["split"].counts, state["split"].requires_grad) == ((1, 1, 1, 0), True)
    assert (state["blob"], state["data"]) == (b"\x00\xff", Path("data/é.npy"))
    model, weight, key = state["model"], state["weight"], state["key"]
    assert (list(model), model._metadata) == (["a", "tied"], {"": {"version": 2}})
    assert model["tied"] is model["a"]
    assert (model["a"].tolist(), state["moments"].tolist()) == ([[1, 3], [2, 4]], [0, 1, 2])
    assert (str(weight.dtype).endswith("bfloat16"), weight.tolist()) == (True, [1.5])
    if "torch" in libraries:
        assert (weight.requires_grad, model["a"].requires_grad) == (True, False)
        assert model["a"].stride() == (1, 2)
    if "jax" in libraries:
        assert isinstance(state["moments"], sys.modules["jax"].Array)
        key = sys.modules["jax"].random.key_data(key)
    assert key.tolist() == [0, 5]
    with dk.init(num_shards=2), pytest.warns(UserWarning, match="saved with num_shards=4"):
        dk.load_checkpoint(VERSION_2)
    dk.init()


@pytest.mark.parametrize("has_jax", [False, pytest.param(True, marks=pytest.mark.models)])
def test_version_3_opens(has_jax, monkeypatch):
    if not has_jax:
        monkeypatch.setitem(sys.modules, "jax", None)
    mesh = dk.init(num_shards=2, seed=1)
    state = dk.load_checkpoint(VERSION_3)
    assert (mesh.generator.state, mesh.generator._passes) == ({"seed": 7, "draws": 1}, 2)
    assert_same(state["split"], np.arange(3))
    assert repr(state["seen"]) == "Counter({'a': 2, 'b': 1})"
    assert (state["rate"].tolist(), state["strong"].tolist()) == (0.5, [1, 2])
    if has_jax:
        assert (state["rate"].weak_type, state["strong"].weak_type) == (True, False)
    dk.init()


@pytest.mark.parametrize(("seed", "expected"), [(7, 2), (8, 0)])
def test_the_seed_of_an_older_version_counts_as_its_starting_seed(seed, expected):
    with dk.init(seed=seed, set_default=False) as mesh:
        dk.load_checkpoint(VERSION_1)
    assert mesh.generator.state == {"seed": seed, "draws": expected}


def test_the_documented_format_is_what_is_written(tmp_path):
    dk.init()
    first = np.arange(1_200_000, dtype=np.float64).reshape(2, -1)
    state = [dk.split_data(first, batch_axis=1, counts=[1, 599_999]), np.arange(3, dtype=">i2")]
    dk.save_checkpoint(tmp_path, state)
    fields = json.loads((tmp_path / "manifest.json").read_text())
    checksum = fields.pop("checksum")
    compact = json.dumps(fields, sort_keys=True, separators=(",", ":"))
    assert checksum == xxh3_64_hexdigest(compact.encode())
    assert (fields["format"], fields["version"]) == ("distkit-checkpoint", 3)
    assert fields["state"] == [{"array": 0}, {"array": 1}]
    shards = [first[:, :1].tobytes(), first[:, 1:].tobytes(), state[1].tobytes()]
    assert (tmp_path / fields["data"]).read_bytes() == b"".join(shards)
    sums = [
        [xxh3_64_hexdigest(shard[i : i + 2**22]) for i in range(0, len(shard), 2**22)]
        for shard in shards
    ]
    assert [array["checksums"] for array in fields["arrays"]] == [sums[:2], sums[2:]]


@pytest.mark.filterwarnings("error")
def test_version_3_opens_with_pytorchs_generator_a_sharded_optimizer_and_a_loader():
    """Two ranks saved it."""
    torch = pytest.importorskip("torch")
    dk.init(["cpu"] * 3)
    state = dk.load_checkpoint(VERSION_3.with_name("checkpoint-v3-torch"))
    assert torch.rand(3).equal(torch.rand(3, generator=torch.Generator().manual_seed(3)))
    params = [torch.nn.Parameter(torch.zeros(300)), torch.nn.Parameter(torch.zeros(2, 2))]
    optimizer = dk.torch.ShardedOptimizer(params, torch.optim.SGD)
    optimizer.load_state_dict(state["optimizer"])
    for param in params:
        param.grad = torch.zeros_like(param)
    optimizer.step()
    for param in params:
        assert param.flatten().tolist() == [-i / 4 for i in range(param.numel())]
    loader = dk.torch.batches(range(10), batch_size=4, shuffle=True)
    loader.load_state_dict(state["loader"])
    rest = [batch.tolist() for batch in loader]
    dk.init(seed=7)
    assert (
        rest == [x.tolist() for (x,) in dk.batches(np.arange(10), batch_size=4, shuffle=True)][1:]
    )
    dk.init()
