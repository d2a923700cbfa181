"""Checkpoints of what real training runs keep."""

import collections
import dataclasses
import warnings
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e5m2

import distkit as dk
from support.arrays import assert_same

Moments = collections.namedtuple("Moments", "count mean")


@dataclasses.dataclass(frozen=True)
class Run:
    moments: Moments
    history: list


@pytest.fixture
def path(shared_tmp):
    return shared_tmp / "checkpoint"


def test_bytes_paths_and_bfloat16(path):
    values = np.arange(7).astype(bfloat16)
    dk.save_checkpoint(
        path, [b"", b"\0\xff", Path("a/b"), values[3], values, dk.split_data(values)]
    )
    *plain, array, split = dk.load_checkpoint(path)
    assert plain == [b"", b"\0\xff", Path("a/b"), 3] and type(plain[3]) is bfloat16
    np.testing.assert_array_equal(array, values, strict=True)
    assert_same(split, values)
    with pytest.raises(TypeError, match="8-bit floats"):
        dk.save_checkpoint(path, values.astype(float8_e5m2))


def test_like_restores_containers(path, mesh):
    state = {"run": Run(Moments(3, (1.5,)), [Moments(1, 2), 4]), "seen": collections.Counter("aab")}
    dk.save_checkpoint(path, state)
    plain = {"run": {"moments": (3, (1.5,)), "history": [(1, 2), 4]}, "seen": state["seen"]}
    assert repr(dk.load_checkpoint(path)) == repr(plain)
    new = {"run": Run(Moments(0, None), [Moments(0, 0)]), "seen": collections.Counter("z")}
    assert repr(dk.load_checkpoint(path, like=new)) == repr(state)
    assert new["seen"] == {"z": 1}

    mesh.generator.state = later = {"seed": 1, "draws": 1}
    for like, words in [
        (
            {"run": Run(Moments(0, Moments(0, 0)), [])},
            r"\['moments'\]\[1\] is a Moments.* 1 values",
        ),
        ({"seen": Run(0, 0)}, r"fields \['moments', 'history'\].* has \['a', 'b'\]"),
        ([], "like is a list, but the checkpoint has a value of type dict"),
    ]:
        with pytest.raises(ValueError, match=words):
            dk.load_checkpoint(path, like=like)
    assert mesh.generator.state == later


def test_resuming_with_another_shard_count_warns(path):
    dk.init(num_shards=6)
    dk.save_checkpoint(path, 1)
    with warnings.catch_warnings(action="error"):
        dk.load_checkpoint(path)
        dk.init(num_shards=7)
        dk.load_checkpoint(path, num_shards=7)
    with pytest.warns(UserWarning, match="saved with num_shards=6, but this run has 7"):
        dk.load_checkpoint(path)


def start(first, *later):
    dk.init(seed=first)
    for seed in later:
        dk.seed(seed)


@pytest.mark.parametrize(
    ("stored", "own", "resumes"),
    [
        ([1], [1], True),
        ([1], [None], True),
        ([1], [None, 1], True),
        ([1, 5], [1], True),
        ([None], [None], True),
        ([1], [2], False),
        ([1], [None, 2], False),
        ([0, 1], [0, 2], False),
        ([None], [2], False),
    ],
    ids=str,
)
def test_only_the_same_run_gets_the_stored_generator(path, stored, own, resumes):
    start(*stored)
    dk.normal()
    dk.seed(77)  # no starting seed, since the run has begun
    dk.save_checkpoint(path, 1)
    start(*own)
    dk.normal()  # its first weights
    before = dk.get_generator().state
    dk.load_checkpoint(path)
    assert dk.get_generator().state == ({"seed": 77, "draws": 0} if resumes else before)


def test_a_run_stays_itself_through_its_resumes(path):
    dk.init(seed=1)
    dk.save_checkpoint(path, 1)
    for draws, seed in enumerate([2, None, 2, None]):
        dk.init(seed=seed)
        dk.load_checkpoint(path)
        assert dk.get_generator().state == {"seed": 2, "draws": draws}
        dk.normal()
        dk.save_checkpoint(path, 1)


def test_pytorchs_tensors(path, mesh):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(2, 2, 2), torch.nn.BatchNorm2d(2).bfloat16())
    model.to(memory_format=torch.channels_last)
    model.tied = model[0].weight
    state = {"model": model.state_dict(), "bias": model[0].bias, "step": torch.tensor(3.0)}
    dk.save_checkpoint(path, state)
    loaded = dk.load_checkpoint(path)
    torch.testing.assert_close(loaded, state, rtol=0, atol=0, check_stride=True)
    assert loaded["model"]._metadata == state["model"]._metadata
    assert loaded["model"]["tied"] is loaded["model"]["0.weight"]
    assert loaded["bias"].requires_grad and not loaded["model"]["0.bias"].requires_grad
    loaded = dk.load_checkpoint(path, like={**state, "step": np.zeros(())})
    assert (type(loaded["bias"]), type(loaded["step"])) == (torch.nn.Parameter, np.ndarray)
    assert loaded["model"]["tied"] is loaded["model"]["0.weight"]

    with pytest.raises(TypeError, match=r"store its state_dict\(\)"):
        dk.save_checkpoint(path, model)
    with pytest.raises(TypeError, match=r"state\[0\] cannot be stored"):
        dk.save_checkpoint(path, [torch.ones(2).to_sparse()])
    if mesh.num_ranks > 1:
        with pytest.raises(dk.MismatchError, match=r"state\['w'\]"):
            dk.save_checkpoint(path, {"w": torch.full((3,), mesh.rank).bfloat16()})
