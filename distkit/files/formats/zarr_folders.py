"""A Zarr store as a folder: what lies in it."""

import contextlib
import errno
import json
import os
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from distkit.files.extras import needed
from distkit.files.staging import require_writable

METADATA = ("zarr.json", ".zarray", ".zgroup")
RESERVED = {*METADATA, ".zattrs", ".zmetadata"}
_CHUNK_FOLDER = re.compile("(c|[0-9]+)(/[0-9]+)*")


def library() -> Any:
    return needed("zarr", "Zarr")


def metadata_of(folder: str | Path) -> Path | None:
    return next((file for name in METADATA if (file := Path(folder, name)).is_file()), None)


def is_group(folder: str | Path) -> bool:
    file = metadata_of(folder)
    if file and file.name == "zarr.json":
        return _content(file).get("node_type") == "group"
    return file is not None and file.name == ".zgroup"


def _content(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"its {file.name} is damaged: {error}") from None


def members(group: str | Path) -> list[Path]:
    return sorted(path for path in Path(group).iterdir() if metadata_of(path))


def version(folder: str | Path) -> tuple[Any, ...] | None:
    """A value that changes with every save to an array in `folder`, or below it."""
    with contextlib.suppress(OSError, ValueError):
        if file := metadata_of(folder):
            status, inner = file.stat(), members(folder) if is_group(folder) else []
            return status.st_ino, status.st_ctime_ns, *map(version, inner)
    return None


def require_replaceable(target: str) -> None:
    if os.path.isdir(target) and not metadata_of(target) and os.listdir(target):
        raise OSError(errno.EEXIST, "a folder that is not a Zarr store is in the way")
    if os.path.exists(target) and not os.path.isdir(target):
        raise OSError(errno.ENOTDIR, "a file is in the way, and a Zarr store is a folder")
    require_writable(target)


def node_files(folder: str | Path) -> list[Path]:
    return [file for name in sorted(RESERVED) if (file := Path(folder, name)).is_file()]


def foreign_paths(node: Path) -> Iterator[Path]:
    """The files, links and empty folders in an array or group that are no part of Zarr."""
    own = {*node_files(node), *(members(node) if is_group(node) else ())}
    is_chunk = (lambda _: False) if is_group(node) else _chunk_test(node)

    def search(folder: Path) -> Iterator[Path]:
        for path in folder.iterdir():
            key = path.relative_to(node).as_posix()
            if path in own or (is_chunk(key) and not path.is_dir()):
                continue
            if path.is_dir() and not path.is_symlink() and any(path.iterdir()):
                yield from search(path)
            elif not (path.is_dir() and _CHUNK_FOLDER.fullmatch(key)):
                yield path

    return search(node)


def first_chunk(node: Path) -> Path | None:
    if is_group(node):
        return None
    metadata = library().open_array(node, mode="r").metadata
    chunk = node / metadata.encode_chunk_key((0,) * len(metadata.shape))
    return chunk if chunk.is_file() else None


def _chunk_test(node: Path) -> Callable[[str], bool]:
    metadata = library().open_array(node, mode="r").metadata

    def is_chunk(key: str) -> bool:
        position = tuple(map(int, re.findall("[0-9]+", key)))[: len(metadata.shape)]
        return len(position) == len(metadata.shape) and metadata.encode_chunk_key(position) == key

    return is_chunk


def consolidated_file(group: Path) -> Path | None:
    """The group's copy of its members' metadata, which xarray reads in their place."""
    if (file := group / "zarr.json").exists():
        return file if _content(file).get("consolidated_metadata") else None
    return file if (file := group / ".zmetadata").exists() else None


def consolidate(group: str | Path) -> None:
    # Zarr warns each time that version 3 of the format does not specify this copy.
    with warnings.catch_warnings(action="ignore"):
        library().consolidate_metadata(group)
