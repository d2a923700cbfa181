"""Find a plate's hidden conductivity from its temperatures, through a sparse solve. Synthetic data.

The plate is heated evenly, and its rim is held at 0.
"""

import display
import numpy as np
import pictures
from scipy.optimize import minimize

import distkit as dk

N, NOISE, STEPS = 32, 0.002, 25

# `slopes` gives the difference across each edge between two cells, or a cell and the rim.
cells = dk.arange(N * N, split=0)
down, across = cells, N * (N + 1) + cells + cells // N
edges = dk.concat([down, down + N, across, across + 1])
signs = dk.concat([dk.ones(N * N, split=0) * sign for sign in (1, -1, 1, -1)])
slopes = dk.sparse.csr_array((signs, (edges, dk.concat([cells] * 4))))
averages = abs(slopes) / abs(slopes).sum(1)[:, None]


def temperatures(log_conductivity):
    conductance = dk.exp(averages @ log_conductivity.ravel())
    heat = dk.full(N * N, 10 / N**2, split=0)
    found, info = dk.sparse.linalg.cg(lambda t: slopes.T @ (conductance * (slopes @ t)), heat)
    assert info == 0
    return found.reshape(N, N)


def smooth(parameters):
    return dk.ndimage.gaussian_filter(parameters.reshape(N, N), 2.0)


y, x = dk.linspace(0, 1, N, split=0)[:, None], dk.linspace(0, 1, N)
hidden = dk.exp(-((y - 0.3) ** 2 + (x - 0.3) ** 2) / 0.02)
hidden -= dk.exp(-((y - 0.7) ** 2 + (x - 0.65) ** 2) / 0.03)
measured = dk.normal(temperatures(hidden), NOISE)
misfits, bar = [], display.progress(range(STEPS), "L-BFGS")


def loss_and_gradient(guess):
    parameters = dk.split_data(guess).requires_grad_()
    misfit = (((temperatures(smooth(parameters)) - measured) / NOISE) ** 2).mean()
    loss = misfit + (parameters**2).mean()
    loss.backward()  # one more solve, however many iterations the first took
    misfits.append(misfit.item())
    return loss.item(), parameters.grad.numpy()


with bar:
    options = {"callback": lambda _: bar.update(), "options": {"maxiter": STEPS}}
    best = minimize(loss_and_gradient, np.zeros(N * N), jac=True, method="L-BFGS-B", **options)
found = smooth(dk.split_data(best.x))
display.say(f"misfit from {misfits[0]:.1f} to {misfits[-1]:.2f}, where noise alone gives 1")
display.say(f"relative error {dk.linalg.norm(found - hidden) / dk.linalg.norm(hidden):.2f}")
display.draw("conductivity", (13, 3.2), pictures.plate, measured, hidden, found, misfits)
