import pytest

from support.ranks import ROOT, run_python


@pytest.mark.mpi
def test_the_overhead_benchmark_runs():
    done = run_python([ROOT / "benchmarks/check_overhead.py", "--tiny"], 2)
    assert done.returncode == 0, done.stderr
    assert "bare Allreduce" in done.stdout
