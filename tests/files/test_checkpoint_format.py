"""The stored format. `checkpoint-v1` is never regenerated: every release must open it."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from xxhash import xxh3_64_hexdigest

import distkit as dk
from support.arrays import assert_same

VERSION_1 = Path(__file__).with_name("checkpoint-v1")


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


def test_the_documented_format_is_what_is_written(tmp_path):
    dk.init()
    first = np.arange(1_200_000, dtype=np.float64).reshape(2, -1)
    state = [dk.split_data(first, batch_axis=1, counts=[1, 599_999]), np.arange(3, dtype=">i2")]
    dk.save_checkpoint(tmp_path, state)
    fields = json.loads((tmp_path / "manifest.json").read_text())
    checksum = fields.pop("checksum")
    compact = json.dumps(fields, sort_keys=True, separators=(",", ":"))
    assert checksum == xxh3_64_hexdigest(compact.encode())
    assert (fields["format"], fields["version"]) == ("distkit-checkpoint", 1)
    assert fields["state"] == [{"array": 0}, {"array": 1}]
    shards = [first[:, :1].tobytes(), first[:, 1:].tobytes(), state[1].tobytes()]
    assert (tmp_path / fields["data"]).read_bytes() == b"".join(shards)
    sums = [
        [xxh3_64_hexdigest(shard[i : i + 2**22]) for i in range(0, len(shard), 2**22)]
        for shard in shards
    ]
    assert [array["checksums"] for array in fields["arrays"]] == [sums[:2], sums[2:]]
