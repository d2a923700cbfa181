"""The state of a random stream."""

import operator
from collections.abc import Mapping
from typing import Any
from weakref import WeakSet

from distkit.core.settings import SEED_BITS

_alive: WeakSet["Generator"] = WeakSet()


class Generator:
    """A source of random draws: a seed from 0 to 2**64 - 1, and how many draws it has made.

    Each call of `normal`, `uniform`, `integers` or `permutation` is one draw, whatever its size,
    and so is a shuffle of `batches` that has neither `seed` nor `epoch`.
    Every rank must make the same draws from a generator that they share.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> "Generator":
        # Here and not in __init__, which copies and unpickled generators skip.
        generator = super().__new__(cls)
        _alive.add(generator)
        return generator

    # What `snapshot` sees of a generator whose seed was refused.
    _seed = _draws = 0
    _passes = 0  # how many epochs of `torch.batches` have taken their number from here

    # The seeds that the program gave before it first drew, saved or loaded. They tell a run that
    # resumes from one that only begins with another's weights.
    _starting_seeds: tuple[int, ...] = ()
    _has_begun = False
    _resumed_seeds: tuple[int, ...] | None = None  # those of the run that this one goes on with

    def __init__(self, seed: int) -> None:
        self._restart(seed)

    def __repr__(self) -> str:
        return f"<Generator with seed {self._seed}, after {self._draws} draws>"

    @property
    def state(self) -> dict[str, int]:
        """A new dict that JSON can hold. Assign it to any generator to go on from here."""
        return {"seed": self._seed, "draws": self._draws}

    @state.setter
    def state(self, state: Mapping[str, int]) -> None:
        if not isinstance(state, Mapping):
            raise TypeError(f"a generator's state is a dict, not {type(state).__name__}")
        if set(state) != {"seed", "draws"}:
            raise ValueError(f"a generator's state has the keys seed and draws, not {list(state)}")
        # The draws from 2**63 up belong to the shuffles of `batches`.
        self._seed, self._draws = _field(state, "seed", SEED_BITS), _field(state, "draws", 63)

    def _restart(self, seed: int) -> None:
        self.state = {"seed": seed, "draws": 0}
        self._passes = 0
        if not self._has_begun:
            self._starting_seeds += (self._seed,)

    def _next_draw(self) -> tuple[int, int]:
        self._draws, self._has_begun = self._draws + 1, True
        return self._seed, self._draws - 1


def default_generator(seed: int, is_given: bool) -> Generator:
    """A mesh's. A seed that distkit drew is no starting seed."""
    generator = Generator(seed)
    if not is_given:
        generator._starting_seeds = ()
    return generator


def _field(state: Mapping[str, int], name: str, bits: int) -> int:
    try:
        value = operator.index(state[name])
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {state[name]!r}") from None
    if not 0 <= value < 2**bits:
        raise ValueError(f"{name} must be between 0 and 2**{bits} - 1, not {value}")
    return value


def snapshot() -> list[tuple[Generator, dict[str, int]]]:
    """The state of every generator, so that `recompute` can repeat a function's draws."""
    return [(generator, generator.state) for generator in _alive]


def restore(states: list[tuple[Generator, dict[str, int]]]) -> None:
    for generator, state in states:
        generator.state = state
