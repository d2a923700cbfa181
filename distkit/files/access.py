"""One collective call on one path: its steps fail on every rank or on none, and name the file."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from distkit.core.mesh import Mesh
from distkit.engine.storage import copies

T = TypeVar("T")


def path_text(op: str, path: Any) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"{op}: path must be a string or a Path, not {type(path).__name__}")
    return os.fsdecode(path)


@contextlib.contextmanager
def naming(op: str, path: str) -> Iterator[None]:
    """Make errors speak of the user's call and path, not of a descriptor or a temporary file."""
    try:
        yield
    except OSError as error:
        if hasattr(error, "is_named"):
            raise
        if error.errno:
            raise OSError(error.errno, f"{op}: {error.strerror}", path) from None
        raise ValueError(f"{op}: '{path}': {error}") from None
    except ValueError as error:
        if hasattr(error, "is_named"):
            raise
        raise ValueError(f"{op}: '{path}': {error}") from None


@contextlib.contextmanager
def naming_for_good(op: str, path: str) -> Iterator[None]:
    """`naming`, for a file that is read within a call on another path, such as a save."""
    try:
        with naming(op, path):
            yield
    except (OSError, ValueError) as error:
        vars(error)["is_named"] = True
        raise


class Access:
    """A context that owns what the call opens. No rank leaves it before all have let go."""

    def __init__(self, mesh: Mesh, op: str, path: str) -> None:
        self.mesh, self.op, self.path = mesh, op, path
        self.held = contextlib.ExitStack()
        self._in_step = False  # after an error: whether it is known to be on every rank

    def __enter__(self) -> "Access":
        return self

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        if error is None:
            self.everywhere(self.held.close)
            return
        with contextlib.suppress(OSError):
            self.held.close()
        if self._in_step:
            self.mesh.transport.share(None)

    def everywhere(self, step: Callable[[], T]) -> list[T]:
        """Every rank's small result of `step`."""

        def named() -> T:
            with naming(self.op, self.path):
                return step()

        try:
            return self.mesh.transport.together(named)
        except (OSError, ValueError):
            self._in_step = True
            raise

    def on_rank(self, rank: int, step: Callable[[], T]) -> T:
        """Run `step` on one rank, and give all its small result."""
        results: list[Any] = self.everywhere(step if self.mesh.rank == rank else lambda: None)
        return results[rank]

    def keep(self, step: Callable[[], T]) -> T:
        """This rank's own result of `step`, which need not be able to travel."""
        own: list[T] = []
        self.everywhere(lambda: own.append(step()))
        return own[0]

    def open(self, path: str, flags: int) -> int:
        fd = os.open(path, flags, 0o666)
        self.held.callback(os.close, fd)
        return fd

    def require_visible(self, path: str) -> None:
        """Raise if `path` exists for some ranks only."""
        seen = self.everywhere(lambda: os.path.exists(path))
        if any(seen) and not all(seen):
            self._in_step = True
            blind, seeing = (self.mesh.transport.members[seen.index(it)] for it in (False, True))
            raise FileNotFoundError(
                errno.ENOENT,
                f"{self.op}: rank {blind} cannot see what rank {seeing} sees here; use a file "
                "system that all ranks share, and an absolute path if their working folders differ",
                self.path,
            )

    def require_same(self, describe: Callable[[], str]) -> None:
        """Raise unless what the ranks have opened looks alike."""
        found: list[Any] = self.everywhere(describe)
        self._compare(lambda what: copies.require_equal(self.mesh, what, found))

    def require_true_copies(self, digest: Callable[[], str]) -> None:
        """Copies of the file on each host's own disk are fine, as long as they are copies."""
        self._compare(
            lambda what: copies.require_true_copies(
                self.mesh, what, self.path, digest, self.everywhere
            )
        )

    def _compare(self, step: Callable[[str], None]) -> None:
        try:
            step(f"{self.op}: '{self.path}'")
        except copies.CopiesDifferError:
            self._in_step = True
            raise
