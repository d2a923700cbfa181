"""Saving several arrays so that a failure in any of them leaves every file as it was."""

import contextlib
import functools
import os
from pathlib import Path

from distkit.files.access import Access
from distkit.files.formats import hdf5, npy
from distkit.files.staging import has_content, publish, stage_file
from distkit.files.writing import note_save
from distkit.tensors import Tensor


class Drafts(contextlib.ExitStack):
    """A collective context, in which files are written out of sight until `publish`."""

    def __init__(self) -> None:
        super().__init__()
        self._staged: dict[str, tuple[Access, str]] = {}

    def write(self, path: Path, x: Tensor, dataset: str | None) -> None:
        """Write what `save` would. One HDF5 file may be given several datasets."""
        note_save(str(path), x, dataset=dataset)
        target = os.path.realpath(path)
        if target not in self._staged:
            access = self.enter_context(Access(x.mesh, "save", str(path)))
            self._staged[target] = access, stage_file(access, target)
        access, draft = self._staged[target]
        if path.suffix.lower() not in hdf5.SUFFIXES:
            npy.write_draft(access, draft, x._data)
            return
        base = access.on_rank(0, lambda: draft if has_content(draft) else target)
        if base == target:
            hdf5.keep_writers_out(access, target)
        name, _ = access.on_rank(0, lambda: hdf5.survey(base, dataset))
        hdf5.write_draft(access, base, draft, name, x._data)

    def publish(self) -> None:
        """Replace the files, in the order in which they were first written."""
        for target, (access, draft) in self._staged.items():
            access.on_rank(0, functools.partial(publish, draft, target))
