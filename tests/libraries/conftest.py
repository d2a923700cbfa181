"""Other libraries on split tensors, on every rank. tests/test_libraries.py starts these tests."""

import math
import os

import pytest
from suite.conftest import pytest_exception_interact  # noqa: F401

import distkit as dk
from distkit.engine.storage.sharded import Sharded

# SciPy reads this variable when it is imported, so these tests need a process of their own.
collect_ignore_glob = [] if os.environ.get("SCIPY_ARRAY_API") else ["test_*.py"]


@pytest.fixture(autouse=True)
def mesh():
    made = dk.init(num_shards=4, seed=0, timeout=120)
    yield made
    made.barrier()


def stored(block):
    """The number of elements that take memory, which those of a broadcast axis do not."""
    return math.prod(length for length, stride in zip(block.shape, block.strides) if stride)


@pytest.fixture
def ungathered(monkeypatch):
    """`ungathered(call, x)` is `call(x)`, during which nothing unsplit is half as large as `x`."""
    make = Sharded.__init__

    def run(call, x, *others):
        def watched(self, mesh, layout, dtype, blocks):
            for block in blocks if layout.split is None else ():
                assert 2 * stored(block) < x.size, f"a gather: {layout}"
            make(self, mesh, layout, dtype, blocks)

        with monkeypatch.context() as patch:
            patch.setattr(Sharded, "__init__", watched)
            return call(x, *others)

    return run
