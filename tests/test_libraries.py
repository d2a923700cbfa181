"""tests/libraries on real ranks: xarray, scikit-learn, SciPy and einops on split tensors."""

import re

import pytest

from support.ranks import ROOT, run_python


@pytest.mark.mpi
@pytest.mark.ci_only
def test_three_ranks():
    words = ["-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", ROOT / "tests/libraries"]
    done = run_python(words, 3, env={"SCIPY_ARRAY_API": "1"}, timeout=280)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-8000:]
    assert len(re.findall(r"\d+ passed", done.stdout)) == 3
