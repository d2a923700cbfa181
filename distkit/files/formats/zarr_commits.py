"""Moving new parts into a Zarr store, and recovering from a kill meanwhile.

All that needs room on the disk is built first. The change is then a series of renames, which an
error undoes. A folder cannot be renamed over another, so the old one first moves into a hidden
journal beside the store, which also says where it came from. Whoever finds a journal puts it back.
"""

import contextlib
import errno
import fcntl
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from distkit.files import leftovers, staging
from distkit.files.access import Access
from distkit.files.formats import zarr_folders as folders
from distkit.files.formats.zarr_folders import is_group, members, metadata_of
from distkit.files.formats.zarr_reading import damage_reported
from distkit.files.permissions import copy_permissions
from distkit.files.writing import sync


def stage(access: Access, target: str) -> str:
    """An empty folder in which to build a store, once `target` is known to be whole."""

    def make(draft: str) -> None:
        _settle(target)
        folders.require_replaceable(target)
        os.mkdir(draft)

    access.on_rank(0, lambda: recover(target))
    return staging.stage(access, target, make)


def recover(path: str) -> None:
    """Settle an interrupted change to the store that `path` is, lies in or holds."""
    real = Path(os.path.realpath(path))
    for store in map(str, itertools.chain([real], real.parents, _interrupted_within(real))):
        if os.path.isdir(leftovers.journal_of(store)):
            # The lock waits for a save that is still running. A reader may lack the right to it.
            with contextlib.suppress(OSError), leftovers.workshop(store):
                _settle(store)


def _interrupted_within(group: Path) -> Iterator[Path]:
    with contextlib.suppress(OSError, ValueError):
        if is_group(group):
            for journal in list(group.glob(f".*{leftovers.JOURNAL_SUFFIX}")):
                yield group / journal.name[1:].removesuffix(leftovers.JOURNAL_SUFFIX)
            for member in members(group):
                yield from _interrupted_within(member)


def _settle(store: str) -> None:
    """The caller holds the store's workshop."""
    journal = Path(leftovers.journal_of(store))
    if not journal.is_dir():
        return
    if (journal / "member").exists():
        node = Path(store, os.fsdecode((journal / "member").read_bytes()))
        if (journal / "old").exists() and not node.exists():
            os.replace(journal / "old", node)
            sync(str(node.parent))
        with _consolidating(node):
            for new, place in _renewed_copies(store, node):
                staging.publish(str(new), str(place))
    os.replace(journal, _scratch(store))  # in one step; the workshop's removal takes it along


def _scratch(store: str) -> Path:
    return Path(tempfile.mkdtemp(dir=leftovers.workshop_of(store)))


def _groups_above(node: Path) -> list[Path]:
    """From the inside out, and past the path that was saved to, which may lie in another store."""
    return list(itertools.takewhile(is_group, node.parents))


@contextlib.contextmanager
def _consolidating(node: Path) -> Iterator[None]:
    """Saves to different paths within one store take turns at its consolidated metadata."""
    with contextlib.ExitStack() as held:
        for outermost in _groups_above(node)[-1:]:
            with contextlib.suppress(OSError):  # some cluster file systems have no locks
                held.callback(os.close, fd := os.open(outermost, os.O_RDONLY))
                fcntl.flock(fd, fcntl.LOCK_EX)
        yield


def _renewed_copies(store: str, node: Path, draft: Path | None = None) -> list[tuple[Path, Path]]:
    """New files of consolidated metadata and their places, for when `draft` has become `node`."""
    places = list(filter(None, map(folders.consolidated_file, _groups_above(node))))
    if not places:
        return []
    root, model = places[-1].parent, _scratch(store)
    _copy_metadata(root, model)
    if draft:
        shutil.rmtree(model / node.relative_to(root), ignore_errors=True)
        _copy_metadata(draft, model / node.relative_to(root))
    for place in places:
        with damage_reported():
            folders.consolidate(model / place.parent.relative_to(root))
    pairs = [(model / place.relative_to(root), place) for place in places]
    for new, place in pairs:
        copy_permissions(place, new)
        sync(str(new))
    return pairs


def _copy_metadata(node: Path, copy: Path) -> None:
    copy.mkdir(exist_ok=True)
    for file in folders.node_files(node):
        shutil.copyfile(file, copy / file.name)
    for member in members(node) if is_group(node) else ():
        _copy_metadata(member, copy / member.name)


class _Change:
    """Renames, each with the step that undoes it."""

    def __init__(self, spare: Path, journal: Path) -> None:
        self.undo = contextlib.ExitStack()
        self.spare, self.journal = spare, journal
        self.touched: set[Path] = set()
        self.numbers = itertools.count()

    def make_folder(self, path: Path, like: Path) -> None:
        path.mkdir(0o700)
        self.undo.callback(path.rmdir)
        copy_permissions(like, path)
        self.touched.add(path.parent)

    def move(self, new: Path, place: Path) -> None:
        if place.is_file():
            old = self.spare / str(next(self.numbers))
            try:
                os.link(place, old, follow_symlinks=False)
            except OSError:  # not every file system has hard links
                shutil.copy2(place, old)
            os.replace(new, place)
            self.undo.callback(os.replace, old, place)
        else:
            os.replace(new, place)
            self.undo.callback(os.replace, place, new)
        self.touched.add(place.parent)

    def sync(self) -> None:
        while self.touched:
            sync(str(self.touched.pop()))


@contextlib.contextmanager
def _changing(store: str, node: Path, draft: Path) -> Iterator[_Change]:
    """A change by which `node` gets the metadata of `draft`. An error leaves all as it was."""
    journal = Path(leftovers.journal_of(store))
    with _consolidating(node):
        copies, spent = _renewed_copies(store, node, draft), _scratch(store)
        change = _Change(_scratch(store), journal)
        with change.undo:
            (record := _scratch(store) / "journal").mkdir()
            (record / "member").write_bytes(os.fsencode(node.relative_to(store)))
            _sync_tree(record)
            os.replace(record, journal)
            change.undo.callback(_withdraw, journal, spent)
            sync(str(journal.parent))
            yield change
            change.sync()
            for new, place in copies:
                change.move(new, place)
            change.sync()
            change.undo.pop_all()
        with contextlib.suppress(OSError):  # the change is made, and the next save tidies up
            os.replace(journal, spent)


def _withdraw(journal: Path, spent: Path) -> None:
    """After an error. If the old folder could not be put back, the next load or save does it."""
    if not (journal / "old").exists():
        os.replace(journal, spent)


def _sync_tree(folder: Path) -> None:
    for parent, _, names in os.walk(folder):
        for name in (*names, "."):
            if not os.path.islink(path := os.path.join(parent, name)):
                sync(path)


def _inherit_permissions(new: Path, old: Path, folder: Path | None, file: Path | None) -> None:
    """Each path takes its predecessor's, or else those of the nearest old `folder` or `file`."""
    if old.is_dir():
        folder = old
        if metadata_of(old):
            # Chunks may be more private than the metadata.
            file = folders.first_chunk(old) or metadata_of(old)
    for path in new.iterdir():
        if path.is_symlink():
            continue
        if path.is_dir():
            _inherit_permissions(path, old / path.name, folder, file)
        elif model := old / path.name if (old / path.name).is_file() else file:
            copy_permissions(model, path)
    if folder:
        copy_permissions(folder, new)


def _keep_foreign_files(node: Path, draft: Path) -> None:
    """Copy what people have put into `node`, such as notes, to the same place in `draft`."""
    with damage_reported():
        foreign = list(folders.foreign_paths(node))
    for path in foreign:
        copy = draft / (key := path.relative_to(node))
        if os.path.lexists(copy) or any(above.is_file() for above in copy.parents):
            raise OSError(errno.EEXIST, f"its '{key}' is in the way of the new data; move it")
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() and not path.is_symlink():
            copy.mkdir()
        else:
            shutil.copy2(path, copy, follow_symlinks=False)
    for member in members(node) if is_group(node) else ():
        if (draft / member.name).is_dir():
            _keep_foreign_files(member, draft / member.name)


def replace(draft: str, store: str, node: Path | None = None) -> None:
    """Put `draft` in the place of `node`, a folder of `store`; by default of the whole store."""
    new, node = Path(draft), node or Path(store)
    if metadata_of(node):
        _keep_foreign_files(node, new)
    group = node.parent if is_group(node.parent) else None
    _inherit_permissions(new, node, group, group and metadata_of(group))
    _sync_tree(new)
    with _changing(store, node, new) as change:
        if node.exists():
            change.move(node, change.journal / "old")
        change.move(new, node)


def publish(draft: str, store: str, node: Path | None = None) -> None:
    """Move the arrays of `draft` into the store, in the order of their writing; the rest stays."""
    node = node or Path(store)
    if not (is_group(draft) and is_group(node)):
        replace(draft, store, node)
        return
    for member in sorted(members(draft), key=lambda path: path.stat().st_mtime_ns):
        publish(str(member), store, node / member.name)


def extend(draft: str, store: str, node: Path) -> None:
    """Move the chunks of the array `draft` into `node`, and then the shape that counts them."""
    new, metadata = Path(draft), metadata_of(draft)
    assert metadata
    if (node / ".zattrs").exists():
        shutil.copyfile(node / ".zattrs", new / ".zattrs")  # for the consolidated metadata
    _inherit_permissions(new, node, None, None)
    sync(str(metadata))
    with _changing(store, node, new) as change:
        for path in sorted(new.rglob("*")):
            place = node / path.relative_to(new)
            if path.is_dir() and not place.is_dir():
                change.make_folder(place, like=path)
            elif path.is_file() and path.name not in folders.RESERVED:
                change.move(path, place)
        change.sync()
        change.move(metadata, node / metadata.name)
