"""`distkit checkpoint show`."""

import itertools
import reprlib
from collections.abc import Iterator

import numpy as np
from tqdm import tqdm

from distkit.files.checkpoints.checksums import BLOCK_BYTES, CheckedReader
from distkit.files.checkpoints.contents import Contents, Item, with_contents

_FIRST = 8  # entries of each part of the state


def summary(path: str, key: str | None, in_full: bool, verify: bool) -> list[str]:
    def lines(contents: Contents) -> list[str]:
        if verify:
            _verify(contents)
        table = _table(contents.items, None if in_full or key else _FIRST)
        return [*_heading(contents), "", *table, *["", "All checksums match."] * verify]

    return with_contents("checkpoint show", path, key, lines)


def _heading(contents: Contents) -> Iterator[str]:
    described, run = contents.described, contents.described.run
    yield f"{_printable(contents.path)}: format {described.version}, {_size(described.data_size)}"
    if contents.steps:
        yield f"steps kept: {', '.join(map(str, contents.steps))}"
    yield f"num_shards: {described.num_shards or 'not pinned'}"
    with_torch = "; also PyTorch's" * any(run.torch_states)
    yield f"generator: seed {run.state['seed']}, {run.state['draws']} draws{with_torch}"


def _table(items: list[Item], limit: int | None) -> Iterator[str]:
    rows = []
    for _, group in itertools.groupby(items, lambda item: item.keys[:1]):
        part = list(group)
        rows += [(_printable(item.name) or "state", _described(item)) for item in part[:limit]]
        if left_out := len(part) - len(part[:limit]):
            rows.append(("...", f"{left_out} more in {_printable(part[0].keys[0])}; see --all"))
    width = min(max((len(name) for name, _ in rows), default=0), 60)
    return (f"{name:{width}}  {text}" for name, text in rows)


def _described(item: Item) -> str:
    if not item.kind:
        short = reprlib.Repr()
        short.maxstring = short.maxother = 60
        return _printable(short.repr(item.value))
    entry, layout = item.value, item.value.layout
    split = "" if layout.split is None else f", split along axis {layout.split}"
    size = _size(entry.stop - entry.start)
    return f"{entry.dtype.name} {list(layout.shape)}, {size}, {item.kind}{split}"


def _size(count: int) -> str:
    return f"{count} B" if count < 1000 else tqdm.format_sizeof(count, "B")


def _printable(text: str) -> str:
    """A key must not be able to steer the terminal."""
    return text if text.isprintable() else repr(text)


def _verify(contents: Contents) -> None:
    block = np.empty(BLOCK_BYTES, np.uint8)
    for entry in contents.described.entries:
        for shard, checksums in enumerate(entry.checksums):
            span = entry.bytes_of(shard)
            read = CheckedReader(contents.read_at, span.start, len(span), checksums)
            for offset in range(0, len(span), BLOCK_BYTES):
                read(offset, block[: len(span) - offset])
