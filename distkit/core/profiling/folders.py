"""Folders that run after run writes to: what an earlier one left is moved aside, never replaced."""

import contextlib
import errno
import os
import re
from collections.abc import Collection
from pathlib import Path

# Each file of a profile, and what shows that distkit wrote it.
_MARKS = {
    "report.txt": rb" on (1 rank|\d+ ranks, .*):\nline +op +calls ",
    "lines.csv": rb"\Arank,file,line,op,",
    "trace.json": rb'"shortCallsLeftOut": \d+}\Z',
    "timeline.svg": rb">computing in distkit<",
}
_EDGE = 1 << 16  # bytes at each end of a file, in which its mark lies


def new_subfolder(folder: Path, prefix: str) -> Path:
    """Make `prefix-N` in `folder`, numbered after all that are there."""
    found = (re.fullmatch(rf"{prefix}-([0-9]{{1,9}})", name) for name in os.listdir(folder))
    number = max((int(match[1]) for match in found if match), default=0)
    while True:
        number += 1
        with contextlib.suppress(FileExistsError):  # another run was quicker
            (folder / f"{prefix}-{number}").mkdir()
            return folder / f"{prefix}-{number}"


def set_aside(folder: Path, paths: Collection[Path]) -> None:
    """Move `paths` together into a new subfolder."""
    if paths:
        home = new_subfolder(folder, "earlier")
        for path in paths:
            path.rename(home / path.name)


def earlier_profile(folder: Path) -> list[Path]:
    """The files of a profile in `folder`. Raises if another file has one of their names."""
    paths = [folder / name for name in _MARKS if os.path.lexists(folder / name)]
    for path in paths:
        if not (path.is_file() and re.search(_MARKS[path.name], _edges(path))):
            reason = f"{path.name} there is not a profile's; move it, or choose another folder"
            raise FileExistsError(errno.EEXIST, reason, str(folder))
    return paths


def _edges(path: Path) -> bytes:
    with path.open("rb") as file:
        start = file.read(_EDGE)
        file.seek(max(len(start), path.stat().st_size - _EDGE))
        return start + file.read()
