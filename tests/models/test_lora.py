"""A real Hugging Face model, which is downloaded on first use."""

from pathlib import Path

import pytest

from support.ranks import run_python

pytestmark = [pytest.mark.models, pytest.mark.timeout(600)]


def test_a_lora_fine_tuning_matches_one_process():
    job = Path(__file__).with_name("lora_job.py")
    done = run_python([job], 2, env={"OMP_NUM_THREADS": "1"}, timeout=500)
    assert done.returncode == 0, done.stderr[-8000:]
    assert done.stdout.count("matches") == 2
