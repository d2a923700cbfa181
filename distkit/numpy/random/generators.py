"""`Generator` and the older `RandomState`: NumPy's methods, on distkit's streams."""

import operator
from typing import Any

import numpy as np

import distkit as dk
from distkit.core.generator import Generator as State
from distkit.core.mesh import get_mesh
from distkit.engine.tensors import Tensor
from distkit.numpy.random.multivariate import Multivariate
from distkit.numpy.random.picking import Picking
from distkit.numpy.random.univariate import Univariate


def _next_seed(state: State) -> int:
    return int(dk.integers(2**64, dtype=np.uint64, generator=state))


def _as_seed(seed: Any) -> int:
    """64 bits from anything that NumPy takes as a seed."""
    if seed is None:
        return _next_seed(get_mesh().generator)  # every rank needs the same one
    if type(seed) is Tensor:
        seed = seed.tolist()
    if isinstance(seed, int | np.integer) and 0 <= seed < 2**64:
        return operator.index(seed)
    sequence: Any = seed.seed_seq if isinstance(seed, np.random.BitGenerator) else seed
    if not isinstance(sequence, np.random.SeedSequence):
        sequence = np.random.SeedSequence(sequence)
    return int(sequence.generate_state(1, np.uint64)[0])


class Generator(Univariate, Multivariate, Picking):
    """Draws that depend on the seed, the number of draws so far and each value's index alone."""

    def __init__(self, bit_generator: Any = None) -> None:
        is_state = isinstance(bit_generator, State)
        self._state = bit_generator if is_state else State(_as_seed(bit_generator))

    def __repr__(self) -> str:
        return repr(self._state)

    @property
    def bit_generator(self) -> State:
        """The `distkit.Generator` behind this one. Its `state` can be saved and assigned."""
        return self._state

    def spawn(self, n_children: int) -> list["Generator"]:
        return [Generator(_next_seed(self._state)) for _ in range(n_children)]

    def bytes(self, length: int) -> bytes:
        return (
            dk.integers(256, size=length, dtype=np.uint8, generator=self._state).numpy().tobytes()
        )


def default_rng(seed: Any = None) -> Generator:
    """A generator with NumPy's methods. Its streams are distkit's, and not NumPy's."""
    return seed if isinstance(seed, Generator) else Generator(seed)


class RandomState(Generator):
    """A generator that has NumPy's older methods too."""

    def __init__(self, seed: Any = None) -> None:
        super().__init__(seed)

    def seed(self, seed: Any = None) -> None:
        self._state._restart(_as_seed(seed))

    def get_state(self) -> dict[str, int]:
        return self._state.state

    def set_state(self, state: dict[str, int]) -> None:
        self._state.state = state

    def rand(self, *shape: int, **split: Any) -> Any:
        return self.random(shape, **split)

    def randn(self, *shape: int, **split: Any) -> Any:
        return self.standard_normal(shape, **split)

    def randint(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = int, **split: Any
    ) -> Any:
        return self.integers(low, high, size, dtype, **split)

    def random_integers(self, low: Any, high: Any = None, size: Any = None) -> Any:
        return self.integers(*((1, low) if high is None else (low, high)), size, endpoint=True)

    random_sample = ranf = sample = Generator.random


class DefaultState(RandomState):
    """Behind the module's own functions: the default mesh's generator, whichever that is now."""

    def __init__(self) -> None:
        pass

    @property
    def _state(self) -> State:  # type: ignore[override]
        return get_mesh().generator
