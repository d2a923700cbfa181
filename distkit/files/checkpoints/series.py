"""`Checkpoints`: a folder with a checkpoint for each of a run's last few steps."""

import contextlib
import errno
import operator
import os
import re
from typing import Any

from distkit.core.mesh import get_mesh
from distkit.engine.toolkit.calls import note
from distkit.files import leftovers
from distkit.files.access import Access, path_text
from distkit.files.checkpoints import saving
from distkit.files.checkpoints.background import Saving, finish_saving
from distkit.files.checkpoints.loading import load_checkpoint
from distkit.files.leftovers import DATA_FILE, MANIFEST, SUFFIX

_NAME = re.compile(r"step-([0-9]{8}|[1-9][0-9]{8,})")


class Checkpoints:
    """The last `keep` checkpoints of a run, in `folder`. Its methods are collective.

    Args:
        keep: an older checkpoint is removed once this many newer ones are whole; None keeps all.
        background: as in `save_checkpoint`.
    """

    def __init__(self, folder: Any, *, keep: int | None = 3, background: bool = False) -> None:
        if keep is not None and operator.index(keep) < 1:
            raise ValueError(f"Checkpoints: keep={keep} must be positive, or None to keep all")
        self.folder = os.path.abspath(path_text("Checkpoints", folder))
        self.keep, self.background = keep, background

    def path(self, step: int) -> str:
        """Where that step's checkpoint is, or would be."""
        if operator.index(step) < 0:
            raise ValueError(f"Checkpoints: step={step} cannot be negative")
        return path_of(self.folder, operator.index(step))

    def steps(self) -> list[int]:
        """The steps that have a checkpoint, oldest first. Empty for a new run."""
        mesh = get_mesh()
        note(mesh, "Checkpoints.steps", folder=self.folder)
        finish_saving(mesh)
        with Access(mesh, "Checkpoints", self.folder) as access:
            return access.on_rank(0, lambda: steps_in(self.folder))

    def save(self, step: int, state: Any) -> Saving:
        """`save_checkpoint` for this step, and then remove the checkpoints that are too old."""
        path, steps = self.path(step), self.steps()
        if steps and steps[-1] > step:
            raise ValueError(
                f"Checkpoints: cannot save step {step}, since '{self.folder}' has step "
                f"{steps[-1]}, which would still count as the latest. Resume from it with load(), "
                "remove the later checkpoints, or use another folder."
            )
        return saving.save(path, state, self.background, self._prune)

    def load(
        self, step: int | None = None, *, num_shards: int | None = None, like: Any = None
    ) -> Any:
        """`load_checkpoint` for this step, or for the latest."""
        if step is None:
            if not (steps := self.steps()):
                message = "Checkpoints: there is no checkpoint yet; ask steps() first"
                raise FileNotFoundError(errno.ENOENT, message, self.folder)
            step = steps[-1]
        return load_checkpoint(self.path(step), num_shards=num_shards, like=like)

    def wait(self) -> None:
        """Return when the latest save is in place, or raise why it is not."""
        finish_saving(get_mesh())

    def _prune(self) -> None:
        """This also clears up after saves and removals that were killed."""
        steps = steps_in(self.folder)
        oldest = steps[-self.keep :][0] if self.keep else steps[0]
        for name in os.listdir(self.folder):
            bare = name[1:].removesuffix(SUFFIX) if name.endswith(SUFFIX) else name
            if not (match := _NAME.fullmatch(bare)):
                continue
            if name != bare and int(match[1]) < steps[-1]:
                leftovers.clear(os.path.join(self.folder, bare))
            elif name == bare and int(match[1]) < oldest:
                _remove(os.path.join(self.folder, name))


def path_of(folder: str, step: int) -> str:
    return os.path.join(folder, f"step-{step:08d}")


def steps_in(folder: str) -> list[int]:
    if os.path.exists(os.path.join(folder, MANIFEST)):
        raise ValueError("this is one checkpoint, not a folder of them; use load_checkpoint")
    names = os.listdir(folder) if os.path.exists(folder) else []
    steps = [int(match[1]) for match in map(_NAME.fullmatch, names) if match]
    return sorted(s for s in steps if os.path.isfile(os.path.join(path_of(folder, s), MANIFEST)))


def _remove(checkpoint: str) -> None:
    """The manifest goes first, so what is listed always loads. Others' files and links stay."""
    if os.path.islink(checkpoint) or not os.path.isdir(checkpoint):
        return
    leftovers.clear(os.path.join(checkpoint, MANIFEST))
    for name in [MANIFEST, *filter(DATA_FILE.fullmatch, os.listdir(checkpoint))]:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(os.path.join(checkpoint, name))
    with contextlib.suppress(OSError):
        os.rmdir(checkpoint)
