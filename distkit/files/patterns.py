"""From a path, a pattern or a list of them to the files that are meant."""

import errno
import glob
import os
import re
from typing import Any

from distkit.files.access import path_text
from distkit.files.formats.zarr_reading import is_url


def texts_of(op: str, paths: Any) -> list[str]:
    if isinstance(paths, set | frozenset):
        return in_order([path_text(op, path) for path in paths])
    if isinstance(paths, str | bytes | os.PathLike) or not hasattr(paths, "__iter__"):
        return [path_text(op, paths)]
    if not (texts := [path_text(op, path) for path in paths]):
        raise ValueError(f"{op}: the list of files is empty")
    return texts


def is_pattern(text: str) -> bool:
    return glob.escape(text) != text and not os.path.lexists(text) and not is_url(text)


def in_order(paths: list[str]) -> list[str]:
    """Numbers in names count as numbers, so `day9` comes before `day10`."""

    def key(path: str) -> tuple[list[Any], str]:
        parts = re.split(r"([0-9]+)", path)
        return [int(part) if i % 2 else part for i, part in enumerate(parts)], path

    return sorted(paths, key=key)


def expanded(op: str, texts: list[str]) -> list[str]:
    """A list keeps its order, and each pattern's matches are sorted."""
    return [path for text in texts for path in (_matches(op, text) if is_pattern(text) else [text])]


def _matches(op: str, pattern: str) -> list[str]:
    # The folders that exist are no part of the pattern, whatever their names hold.
    folder = os.path.dirname(pattern)
    while folder and not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    if found := glob.glob(glob.escape(folder) + pattern[len(folder) :], recursive=True):
        return in_order(found)
    raise FileNotFoundError(errno.ENOENT, f"{op}: no file matches this pattern", pattern)
