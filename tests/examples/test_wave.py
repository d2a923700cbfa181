import numpy as np
import pytest
from scipy.ndimage import laplace

from support.ranks import ROOT, run_python


def simulate(names, tank, velocity):
    """The traces by NumPy and SciPy, on one array."""
    sources, traces = tank.sources.numpy(), []
    before = now = np.zeros_like(sources)
    for step in range(tank.steps):
        shots = [laplace(shot, mode="constant") for shot in np.moveaxis(now, 2, 0)]
        force = np.stack(shots, axis=2) + names["pulse"](step) * sources
        before, now = now, 2 * now - before + velocity[..., None] ** 2 * force
        traces.append(now[tank.rows, tank.columns])
    return np.stack(traces, axis=1)


@pytest.mark.parametrize("recompute", [True, False])
def test_traces_and_gradient_match_a_plain_simulation(example, recompute):
    names = example("wave")
    tank = names["Tank"](13, 2, 50, "float64")
    velocity = names["hidden_velocity"](tank).requires_grad_()
    traces, plain = tank.record(velocity, recompute), velocity.numpy()
    np.testing.assert_allclose(traces.numpy(), simulate(names, tank, plain), atol=1e-12)

    (traces**2).sum().backward()
    for nudge in np.random.default_rng(0).normal(0, 1e-6, (3, 13, 13)):
        above, below = (np.sum(simulate(names, tank, plain + s * nudge) ** 2) for s in (1, -1))
        assert np.sum(velocity.grad.numpy() * nudge) == pytest.approx((above - below) / 2, rel=1e-6)


@pytest.mark.mpi
def test_job_recovers_the_field(launch):
    output = launch("wave", "--size", 32, "--shots", 4, "--iterations", 10)
    by_backward, by_differences = output.numbers("slope")
    assert by_backward == pytest.approx(by_differences, rel=1e-5)
    assert abs(by_backward) > 1e-3
    first, last = output.numbers("misfit")
    assert last < first / 10
    assert output.numbers("velocity error")[0] < 50


def test_memory_benchmark_runs():
    done = run_python([ROOT / "benchmarks/recompute_memory.py", "--tiny"])
    assert done.returncode == 0, done.stderr
    assert "memory ratio" in done.stdout
