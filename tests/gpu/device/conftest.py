"""Tests that every rank of a GPU mesh runs together, on real GPUs or on the stand-in."""

import os

import pytest
from suite.conftest import mesh, pytest_exception_interact  # noqa: F401

if "cuda" not in os.environ.get("DISTKIT_DEVICES", ""):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture
def machine():
    """The stand-in's record of what the GPUs were asked to do."""
    return pytest.importorskip("cupy._machine", reason="only the stand-in keeps count")
