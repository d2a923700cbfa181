"""Start programs on the stand-in's GPUs."""

import os

from support.ranks import ROOT

STAND_IN = ROOT / "tests/gpu/standin"


def stand_in(gpus=2, **extra):
    """The variables that put `gpus` simulated GPUs in the machine."""
    path = os.pathsep.join([str(STAND_IN), *filter(None, [os.environ.get("PYTHONPATH")])])
    visible = ",".join(map(str, range(gpus)))
    return {"PYTHONPATH": path, "STANDIN_GPUS": str(gpus), "CUDA_VISIBLE_DEVICES": visible, **extra}


def assert_passed(done):
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-8000:]
    return done.stdout
