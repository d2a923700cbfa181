"""Recover a hidden velocity field from the waves that cross it, as in ultrasound tomography.

A ring of sensors stands in a square tank. Several of them emit a pulse, one per shot, and all
listen. Gradient descent through the simulation finds the field that explains the recordings.
Lengths are in cells and times in steps. Fields have shape (rows, columns, shots), split by rows.
"""

import argparse
import math

import display
import numpy as np
import pictures

import distkit as dk

WATER = 0.5  # cells per step; the scheme is stable below 0.707
PERIOD = 24  # of the pulse, in steps


def laplacian(u):
    """The five-point stencil, with zeros beyond the edges."""
    rows, columns, shots = u.shape
    framed = dk.zeros((rows + 2, columns + 2, shots), u.dtype, split=0)
    framed[1:-1, 1:-1] = u
    return -4 * u + framed[:-2, 1:-1] + framed[2:, 1:-1] + framed[1:-1, :-2] + framed[1:-1, 2:]


def pulse(step):
    phase = (math.pi * (step / PERIOD - 1)) ** 2
    return (1 - 2 * phase) * math.exp(-phase)


class Tank:
    def __init__(self, size, shots, steps, dtype="float32"):
        self.size, self.steps, self.dtype = size, steps, dtype
        angles = np.linspace(0, 2 * np.pi, 8 * shots, endpoint=False)
        ring = (size - 1) * (0.5 + 0.45 * np.array([np.sin(angles), np.cos(angles)]))
        self.rows, self.columns = ring.round().astype(int)
        self.sources = dk.zeros((size, size, shots), dtype, split=0)
        self.sources[self.rows[::8], self.columns[::8], np.arange(shots)] = 1

    def disc(self, row, column, radius):
        """A field that falls from 1 inside a circle to 0 outside; the tank's side is 1."""
        down = dk.linspace(0, 1, self.size, dtype=self.dtype, split=0)[:, None]
        across = dk.linspace(0, 1, self.size, dtype=self.dtype)
        return (1 + dk.tanh(50 * (radius - dk.hypot(down - row, across - column)))) / 2

    def advance(self, stiffness, before, now, steps):
        """The last two fields after `steps`, and what the sensors heard meanwhile."""
        heard = dk.TensorArray()
        for step in steps:
            force = laplacian(now) + pulse(step) * self.sources
            before, now = now, 2 * now - before + stiffness * force
            heard.append(now[self.rows, self.columns])
        return before, now, dk.tensor_array_to_tensor(heard, use_stack=True)[0]

    def record(self, velocity, recompute=True):
        """The sensors' traces, of shape (sensors, steps, shots)."""
        stiffness, traces = (velocity**2)[..., None], dk.TensorArray()
        before = now = dk.zeros_like(self.sources)
        # Memory holds two fields per stretch and one stretch's tape: least near the square root.
        stretch = math.isqrt(self.steps)
        for start in range(0, self.steps, stretch):
            inputs = stiffness, before, now, range(start, min(start + stretch, self.steps))
            before, now, heard = (
                dk.recompute(self.advance, *inputs) if recompute else self.advance(*inputs)
            )
            traces.append(heard)
        return dk.tensor_array_to_tensor(traces)[0]


def hidden_velocity(tank):
    fast = tank.disc(0.36, 0.38, 0.13) + tank.disc(0.72, 0.38, 0.07)
    return WATER * (1 + 0.06 * fast - 0.06 * tank.disc(0.56, 0.66, 0.11))


def check_gradient(misfit, velocity):
    """The slope along a random direction, by `backward` and by central differences."""
    misfit(velocity.requires_grad_()).backward()
    with dk.no_grad():
        nudge = 1e-6 * dk.normal(dk.zeros_like(velocity))
        change = (misfit(velocity + nudge) - misfit(velocity - nudge)) / 2
        return (velocity.grad * nudge).sum().item() * 1e6, change.item() * 1e6


def misfit_in(tank):
    """The function that scores a velocity field against the hidden one's recordings."""
    observed = tank.record(hidden_velocity(tank))
    energy = (observed**2).sum()
    return lambda velocity: ((tank.record(velocity) - observed) ** 2).sum() / energy


def invert(tank, iterations):
    """Descend with momentum from plain water; the band that holds the sensors is known."""
    misfit, unknown, history = misfit_in(tank), tank.disc(0.5, 0.5, 0.4), []
    velocity, momentum, rate = dk.full_like(unknown, WATER).requires_grad_(), 0, None
    for _ in display.progress(range(iterations), "inversion"):
        loss = misfit(velocity)
        loss.backward()
        history.append(loss.item())
        with dk.no_grad():
            momentum = 0.7 * momentum + unknown * velocity.grad
            rate = rate or 0.015 * WATER / abs(momentum).max().item()
            velocity -= rate * momentum
        velocity.grad = None
    return velocity.detach(), history


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=64, help="cells along the tank's side")
    parser.add_argument("--shots", type=int, default=6)
    parser.add_argument("--iterations", type=int, default=25)
    args = parser.parse_args()
    setup = args.size, args.shots, int(args.size / WATER) + 2 * PERIOD

    precise = Tank(*setup, "float64")  # differences need the digits
    water = dk.full_like(hidden_velocity(precise), WATER)
    slopes = check_gradient(misfit_in(precise), water)
    display.say("slope by backward {:.8f}, by finite differences {:.8f}".format(*slopes))

    tank = Tank(*setup)
    hidden, (found, history) = hidden_velocity(tank), invert(tank, args.iterations)
    left = dk.sqrt(((found - hidden) ** 2).sum() / ((WATER - hidden) ** 2).sum())
    display.say(f"misfit from {history[0]:.2e} to {history[-1]:.2e}")
    display.say(f"velocity error {left:.1%} of that at the start")

    rest = dk.zeros_like(tank.sources)
    wave = tank.advance(hidden[..., None] ** 2, rest, rest, range(tank.steps * 5 // 8))[1]
    fields = wave[..., 0], hidden / WATER, found / WATER
    display.draw("wave", (12, 3.1), pictures.tank, *fields, (tank.columns, tank.rows), history)


if __name__ == "__main__":
    main()
