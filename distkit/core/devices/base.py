"""What every kind of device offers."""

import abc
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Array = np.ndarray  # or a CuPy array, which is used in the same ways
GpuArray = Any  # where CuPy's own attributes are needed, since it has no types
Task = tuple["Device", Sequence[Any]]  # where to call a function, and with what
Copy = tuple["Device", Array, Array]  # a device, a target on it, and the source


class Device(abc.ABC):
    """One CPU thread or one GPU. Two entries of a mesh are two objects, even on one GPU."""

    kind: str
    xp: Any  # NumPy, or a namespace that behaves like it on this device

    def __repr__(self) -> str:
        return f"Device({str(self)!r})"

    @property
    def fft(self) -> Any:
        """A namespace with NumPy's `fft`, `ifft`, `rfft` and `irfft`, for this device."""
        return self.xp.fft

    def scipy(self, name: str) -> Any:
        """One of SciPy's modules, such as "ndimage", or CuPy's counterpart of it."""
        return importlib.import_module(("scipy." if self.kind == "cpu" else "cupyx.scipy.") + name)

    @abc.abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        """A new C-ordered array."""

    @abc.abstractmethod
    def zeros(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        """A new C-ordered array of zeros."""

    @abc.abstractmethod
    def put(self, array: Array) -> Array:
        """`array` itself if it is on this device, else a copy here."""

    @abc.abstractmethod
    def copy(self, target: Array, source: Array) -> None:
        """Write `source`, from any device or the host, into `target` on this device."""

    @abc.abstractmethod
    def synchronize(self) -> None:
        """Wait for the work that was started on this device."""

    @abc.abstractmethod
    def run(self, fn: Callable[..., Any], tasks: Sequence[Task], heavy: bool) -> list[Any]:
        """Call `fn` for every task, on devices of this kind, and return the results in order.

        `heavy` says that the calls take long enough to be worth starting in parallel.
        """

    def call(self, fn: Callable[..., Any], *args: Any) -> Any:
        """`fn(*args)` with this device current."""
        return self.run(fn, [(self, args)], False)[0]

    def activate(self) -> None:  # noqa: B027
        """Make this the device on which the thread's own arrays are made."""

    def copy_all(self, copies: Sequence[Copy], heavy: bool) -> None:
        """Make `copies`, to devices of this kind, side by side. No target may be a source."""
        self.run(_copy, [(copy[0], copy) for copy in copies], heavy)

    def clone(self, array: Array, dtype: np.dtype | None = None) -> Array:
        """A C-ordered copy of `array` on this device."""
        result = self.empty(array.shape, array.dtype if dtype is None else dtype)
        self.copy(result, array)
        return result


def _copy(device: Device, target: Array, source: Array) -> None:
    device.copy(target, source)
