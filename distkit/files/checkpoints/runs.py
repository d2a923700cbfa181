"""The run's generators in a checkpoint, and whether a run that loads it is the same run."""

import sys
from typing import NamedTuple

from distkit.core.generator import Generator
from distkit.core.mesh import Mesh


class Run(NamedTuple):
    """What a checkpoint keeps of the default generator, and of PyTorch's."""

    state: dict[str, int]
    starting_seeds: tuple[int, ...]
    passes: int
    # By "cpu" and "cuda". One entry if all ranks agree or lack PyTorch; else one for each rank.
    torch_states: list[dict[str, bytes]]


def run_of(mesh: Mesh, generator: Generator) -> Run:
    """Collective."""
    generator._has_begun = True
    seeds = generator._resumed_seeds or generator._starting_seeds
    states = mesh.transport.share(_torch_states())
    if all(own == states[0] for own in states):
        states = states[:1]
    return Run(generator.state, seeds, generator._passes, states)


def resume(mesh: Mesh, stored: Run) -> None:
    """Go on with the stored draws, unless this run was given another starting seed."""
    generator, states = mesh.generator, stored.torch_states
    generator._has_begun = True
    if not _is_same_start(generator._starting_seeds, stored):
        return
    # Where ranks drew different numbers, a rank that is new must not repeat another's.
    if len(states) == 1 or mesh.rank < len(states):
        _set_torch_states(states[mesh.rank % len(states)])
    generator.state, generator._passes = stored.state, stored.passes
    generator._resumed_seeds = stored.starting_seeds


def _torch_states() -> dict[str, bytes]:
    if not (torch := sys.modules.get("torch")):
        return {}
    states = {"cpu": torch.get_rng_state()}
    if torch.cuda.is_initialized():
        states["cuda"] = torch.cuda.get_rng_state()
    return {device: state.numpy().tobytes() for device, state in states.items()}


def _set_torch_states(states: dict[str, bytes]) -> None:
    if not (torch := sys.modules.get("torch")):
        return
    for device, module in ("cpu", torch), ("cuda", torch.cuda):
        if device in states and (device == "cpu" or torch.cuda.is_available()):
            module.set_rng_state(torch.frombuffer(bytearray(states[device]), dtype=torch.uint8))


def _is_same_start(own: tuple[int, ...], stored: Run) -> bool:
    """A resumed program may load before it reaches all its calls of `seed`, so a prefix will do."""
    seeds = stored.starting_seeds or (stored.state["seed"],)
    return own == seeds[: len(own)] or own[-1] == seeds[-1]
