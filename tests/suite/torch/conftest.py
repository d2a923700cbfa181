import importlib.util

import pytest

import distkit as dk


@pytest.fixture(autouse=True)
def _labels_stay_on_the_cpu(mesh, monkeypatch):
    """On GPUs `gather` gives CUDA tensors. The models here are on the CPU, as is the stand-in."""
    if not mesh.is_on_cpus and importlib.util.find_spec("torch"):
        monkeypatch.setattr(dk.torch, "gather", lambda *args, **options: pytest.skip("needs CPUs"))
