"""Saving several arrays so that a failure in any of them leaves every file as it was."""

import contextlib
import functools
import os
from pathlib import Path
from typing import Any

from distkit.engine.tensors import Tensor
from distkit.files.access import Access
from distkit.files.arrays import checked_save, write_draft
from distkit.files.formats.table import Format


class Drafts(contextlib.ExitStack):
    """A collective context, in which files are written out of sight until `publish`."""

    def __init__(self) -> None:
        super().__init__()
        self._staged: dict[str, tuple[Access, Format, str]] = {}
        self.notes: dict[Any, Any] = {}  # for a caller that must know what the drafts hold

    def write(self, path: Path, x: Tensor, dataset: str | None, **options: Any) -> None:
        """Write what `save` would. One file may be given several datasets."""
        form, entry = checked_save(str(path), x, dataset=dataset, **options)
        target = os.path.realpath(path)
        if target not in self._staged:
            access = self.enter_context(Access(x.mesh, "save", str(path)))
            access.everywhere(form.require_libraries)
            self._staged[target] = access, form, form.stage(access, target)
        access, form, draft = self._staged[target]
        write_draft(access, form, target, draft, entry)

    def publish(self) -> None:
        """Replace the files, in the order in which they were first written."""
        for target, (access, form, draft) in self._staged.items():
            access.on_rank(0, functools.partial(form.publish, draft, target))
