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
    make, keep = Sharded.__init__, Sharded.keep

    def run(call, x, *others):
        def check(layout, blocks):
            for block in blocks if blocks and layout.split is None else ():
                is_large = hasattr(block, "strides") and 2 * stored(block) >= x.size
                assert not is_large, f"a gather: {layout}"

        def made(self, mesh, layout, dtype, blocks, *rest):
            check(layout, blocks)
            make(self, mesh, layout, dtype, blocks, *rest)

        def finished(self, blocks):
            check(self.layout, blocks)
            return keep(self, blocks)

        with monkeypatch.context() as patch:
            patch.setattr(Sharded, "__init__", made)
            patch.setattr(Sharded, "keep", finished)
            return call(x, *others)

    return run
