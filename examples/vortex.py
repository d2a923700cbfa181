"""The Taylor-Green vortex: a smooth flow in a periodic cube that breaks into small eddies.

A pseudo-spectral solver of the incompressible Navier-Stokes equations. Derivatives are products in
Fourier space, and the nonlinear term is formed on the grid. Fields have shape (3, n, n, n) and are
split along x, so every transform crosses the split axis. The flow is synthetic.
"""

import argparse
import math

import display
import pictures

import distkit as dk

SPACE = (1, 2, 3)


class Cube:
    def __init__(self, n, viscosity):
        self.n, self.viscosity = n, viscosity
        waves = dk.fft.fftfreq(n, 1 / n, split=0), dk.fft.fftfreq(n, 1 / n)
        self.k = dk.stack(dk.meshgrid(*waves, dk.fft.rfftfreq(n, 1 / n), indexing="ij"))
        self.k2 = (self.k**2).sum(0)
        # Products of faster waves would fold back onto the ones that are kept.
        self.kept = (abs(self.k) < n / 3).all(0)

    def to_waves(self, field):
        return dk.fft.rfftn(field, axes=SPACE)

    def to_grid(self, waves):
        return dk.fft.irfftn(waves, (self.n,) * 3, SPACE)

    def vorticity(self, waves):
        return self.to_grid(1j * dk.cross(self.k, waves, axis=0))

    def change(self, waves):
        force = self.to_waves(dk.cross(self.to_grid(waves), self.vorticity(waves), axis=0))
        # The pressure cancels the part of the force that would compress the fluid.
        force = force - self.k * ((self.k * force).sum(0) / dk.maximum(self.k2, 1))
        return self.kept * force - self.viscosity * self.k2 * waves

    def step(self, waves, dt):
        """One step of the classical Runge-Kutta method."""
        a = self.change(waves)
        b = self.change(waves + dt / 2 * a)
        c = self.change(waves + dt / 2 * b)
        return waves + dt / 6 * (a + 2 * (b + c) + self.change(waves + dt * c))

    def budget(self, waves):
        """The mean kinetic energy, and the rate at which viscosity turns it into heat."""
        energy = (self.to_grid(waves) ** 2).sum(0).mean() / 2
        return dk.stack([energy, self.viscosity * (self.vorticity(waves) ** 2).sum(0).mean()])


def taylor_green(n):
    line = dk.linspace(0, 2 * math.pi, n, endpoint=False, split=0)
    x, y, z = dk.meshgrid(line, line, line, indexing="ij")
    across = dk.sin(x) * dk.cos(y), -dk.cos(x) * dk.sin(y), dk.zeros_like(x)
    return dk.stack(across) * dk.cos(z)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=32, help="points along the cube's side")
    parser.add_argument("--reynolds", type=float, default=100)
    parser.add_argument("--time", type=float, default=5)
    args = parser.parse_args()

    cube = Cube(args.size, 1 / args.reynolds)
    # Short enough for the fastest wave that the flow carries, and for the one that decays fastest.
    steps = math.ceil(args.time * max(args.size / 4, cube.viscosity * args.size**2 / 3))
    dt, waves = args.time / steps, cube.to_waves(taylor_green(args.size))
    first, history = cube.vorticity(waves), [cube.budget(waves)]
    for _ in display.progress(range(steps), "flow"):
        waves = cube.step(waves, dt)
        history.append(cube.budget(waves))

    energy, dissipation = dk.stack(history).T
    lost, heat = energy[0] - energy[-1], dk.trapezoid(dissipation, dx=dt)
    display.say(f"energy lost {lost:.6f}, turned into heat {heat:.6f}")
    display.say(f"largest divergence {abs((cube.k * waves).sum(0)).max() / args.size**3:.1e}")
    cuts = (dk.linalg.norm(w[..., args.size // 8], axis=0) for w in (first, cube.vorticity(waves)))
    rates = dissipation, -dk.gradient(energy, dt)
    display.draw("vortex", (11, 3.3), pictures.vortex, *cuts, *rates, args.time)


if __name__ == "__main__":
    main()
