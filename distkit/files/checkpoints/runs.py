"""The default generator in a checkpoint, and whether a run that loads it is the same run."""

from typing import NamedTuple

from distkit.core.generator import Generator


class Run(NamedTuple):
    """What a checkpoint keeps of the default generator."""

    state: dict[str, int]
    starting_seeds: tuple[int, ...]
    passes: int


def run_of(generator: Generator) -> Run:
    generator._has_begun = True
    seeds = generator._resumed_seeds or generator._starting_seeds
    return Run(generator.state, seeds, generator._passes)


def resume(generator: Generator, stored: Run) -> None:
    """Go on with the stored draws, unless this run was given another starting seed."""
    generator._has_begun = True
    if _is_same_start(generator._starting_seeds, stored):
        generator.state, generator._passes = stored.state, stored.passes
        generator._resumed_seeds = stored.starting_seeds


def _is_same_start(own: tuple[int, ...], stored: Run) -> bool:
    """A resumed program may load before it reaches all its calls of `seed`, so a prefix will do."""
    seeds = stored.starting_seeds or (stored.state["seed"],)
    return own == seeds[: len(own)] or own[-1] == seeds[-1]
