"""Programs in plain NumPy style, for drop_in.py. None knows of distkit.

Each takes `np`, and `scaled`, which turns the length of an axis into that of this run.
"""

from plain_programs import grids, learning, particles, sampling

PROGRAMS = {
    program.__name__: program
    for module in (grids, learning, particles, sampling)
    for program in module.PROGRAMS
}
