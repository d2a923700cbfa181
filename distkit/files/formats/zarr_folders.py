"""A Zarr store as a folder: replacing part of it, and recovering from a kill meanwhile.

A folder cannot be renamed over another. So the old one first moves into a hidden journal beside the
store, which also says where it came from. Whoever finds a journal completes or undoes the change.
"""

import contextlib
import errno
import json
import os
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from distkit.files import leftovers, staging
from distkit.files.access import Access
from distkit.files.extras import needed
from distkit.files.staging import copy_permissions, require_writable, sync

METADATA = ("zarr.json", ".zarray", ".zgroup")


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


def _members(group: str | Path) -> list[Path]:
    return sorted(path for path in Path(group).iterdir() if metadata_of(path))


def version(folder: str | Path) -> tuple[Any, ...] | None:
    """A value that changes with every save to an array in `folder`, or below it."""
    with contextlib.suppress(OSError, ValueError):
        if file := metadata_of(folder):
            status, members = file.stat(), _members(folder) if is_group(folder) else []
            return status.st_ino, status.st_ctime_ns, *map(version, members)
    return None


def require_replaceable(target: str) -> None:
    if os.path.isdir(target) and not metadata_of(target) and os.listdir(target):
        raise OSError(errno.EEXIST, "a folder that is not a Zarr store is in the way")
    if os.path.exists(target) and not os.path.isdir(target):
        raise OSError(errno.ENOTDIR, "a file is in the way, and a Zarr store is a folder")
    require_writable(target)


def stage(access: Access, target: str) -> str:
    """An empty folder in which to build a store, once `target` is known to be whole."""

    def make(draft: str) -> None:
        _settle(target)
        require_replaceable(target)
        os.mkdir(draft)

    return staging.stage(access, target, make)


def recover(path: str) -> None:
    """Settle an interrupted change to the store that `path` is, or lies in."""
    real = Path(os.path.realpath(path))
    for store in map(str, (real, *real.parents)):
        if os.path.isdir(_journal_of(store)):
            # The lock waits for a save that is still running. A reader may lack the right to it.
            with contextlib.suppress(OSError), leftovers.workshop(store):
                _settle(store)


def _journal_of(store: str) -> Path:
    return Path(leftovers.workshop_of(store).removesuffix(leftovers.SUFFIX) + ".distkit-old")


@contextlib.contextmanager
def _changing(store: str, node: Path) -> Iterator[Path]:
    """Record that `node` is being changed, and give the place for its old folder."""
    journal = _journal_of(store)
    journal.mkdir()
    try:
        (journal / "member").write_bytes(os.fsencode(node.relative_to(store)))
        for path in (journal / "member", journal, journal.parent):
            sync(str(path))
        yield journal / "old"
    finally:
        _settle(store)


def _settle(store: str) -> None:
    """The caller holds the store's workshop, whose removal takes the journal along."""
    journal = _journal_of(store)
    if not journal.is_dir():
        return
    if (journal / "member").exists():
        member = Path(os.fsdecode((journal / "member").read_bytes()))
        node = Path(store, member)
        if (journal / "old").exists() and not node.exists():
            os.replace(journal / "old", node)
            sync(str(node.parent))
        for group in member.parents:
            if _is_consolidated(Path(store, group)):
                consolidate(str(Path(store, group)))
    spent = os.path.join(leftovers.workshop_of(store), "spent")
    shutil.rmtree(spent, ignore_errors=True)
    os.replace(journal, spent)


def _is_consolidated(group: Path) -> bool:
    if (group / "zarr.json").exists():
        return bool(_content(group / "zarr.json").get("consolidated_metadata"))
    return (group / ".zmetadata").exists()


def consolidate(group: str) -> None:
    """Renew the group's copy of its members' metadata, which xarray reads in their place."""
    # Zarr warns each time that version 3 of the format does not specify this copy.
    with warnings.catch_warnings(action="ignore"):
        library().consolidate_metadata(group)
    for file in Path(group).iterdir():
        if file.is_file():
            sync(str(file))
    sync(group)


def sync_tree(folder: str) -> None:
    for parent, _, names in os.walk(folder):
        for name in (*names, "."):
            sync(os.path.join(parent, name))


def replace(draft: str, store: str, node: Path | None = None) -> None:
    """Put `draft` in the place of `node`, a folder of `store`; by default of the whole store."""
    node = node or Path(store)
    sync_tree(draft)
    copy_permissions(str(node), draft)
    with _changing(store, node) as old:
        if node.exists():
            os.replace(node, old)
        os.replace(draft, node)
        sync(str(node.parent))


def publish(draft: str, store: str, node: Path | None = None) -> None:
    """Move the arrays of `draft` into the store, in the order of their writing; the rest stays."""
    node = node or Path(store)
    if not (is_group(draft) and is_group(node)):
        replace(draft, store, node)
        return
    for member in sorted(_members(draft), key=lambda path: path.stat().st_mtime_ns):
        publish(str(member), store, node / member.name)


def extend(draft: str, store: str, node: Path) -> None:
    """Move the chunks of the array `draft` into `node`, and then the shape that counts them."""
    metadata = metadata_of(draft)
    assert metadata
    chunks = [path for path in Path(draft).rglob("*") if path.is_file() and path != metadata]
    folders: set[Path] = set()
    for chunk in chunks:
        key = chunk.relative_to(draft)
        (node / key).parent.mkdir(parents=True, exist_ok=True)
        copy_permissions(str(node / key), str(chunk))
        os.replace(chunk, node / key)
        folders.update(key.parents)
    for folder in folders:
        sync(str(node / folder))
    with _changing(store, node):
        staging.publish(str(metadata), str(node / metadata.name))
