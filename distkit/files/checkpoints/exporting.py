"""`distkit checkpoint export`: a checkpoint's arrays as a safetensors file."""

import errno
import os
from collections import Counter

import numpy as np

from distkit.files import leftovers
from distkit.files.access import naming
from distkit.files.checkpoints.contents import Contents, with_contents
from distkit.files.checkpoints.loading import read_whole
from distkit.files.extras import needed
from distkit.files.staging import publish, require_writable

_OP = "checkpoint export"
_DTYPES = {"bool", "bfloat16", "float16", "float32", "float64", "complex64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def export(path: str, output: str, key: str | None, overwrite: bool) -> str:
    """Returns a line for the user. `output` appears whole, or stays as it was."""
    library, target = needed("safetensors", _OP), os.path.realpath(output)
    import safetensors.numpy

    with naming(_OP, output):
        _require_free(target, overwrite)
    arrays, left_out = with_contents(_OP, path, key, _arrays)
    with naming(_OP, output), leftovers.workshop(target) as folder:
        open(draft := os.path.join(folder, "draft"), "xb").close()
        mode = os.stat(draft).st_mode  # the library's own files are private to their owner
        try:
            # Hugging Face's loaders ask whose layout the weights have.
            safetensors.numpy.save_file(arrays, draft, metadata={"format": "pt"})
        except library.SafetensorError as error:
            raise ValueError(error) from None
        os.chmod(draft, mode)
        publish(draft, target)
    skipped = f"; left out, as they are no arrays: {left_out} values" if left_out else ""
    return f"wrote {len(arrays)} arrays to {output}{skipped}"


def _require_free(target: str, overwrite: bool) -> None:
    if not os.path.isdir(os.path.dirname(target)):
        raise OSError(errno.ENOENT, "the folder to save in does not exist")
    if not target.endswith(".safetensors"):
        raise ValueError("the output's name must end in .safetensors")
    if os.path.exists(target) and not (overwrite and os.path.isfile(target)):
        raise OSError(errno.EEXIST, "it exists; --overwrite replaces a file")
    require_writable(target)


def _arrays(contents: Contents) -> tuple[dict[str, np.ndarray], int]:
    """A tied weight comes under each of its names, as `load_state_dict` expects."""
    items = [item for item in contents.items if item.kind not in ("", "bytes")]
    names = [item.name or "state" for item in items]
    if not items:
        raise ValueError("there are no arrays to export")
    if twice := [name for name, count in Counter(["__metadata__", *names]).items() if count > 1]:
        raise ValueError(f"two entries would be named {twice[0]!r}; choose a part with --key")
    for name, item in zip(names, items):
        if item.value.dtype.name not in _DTYPES:
            raise ValueError(
                f"safetensors cannot hold {name!r}, whose dtype is {item.value.dtype}; choose "
                "another part with --key"
            )
    entries = {id(item.value): item.value for item in items}
    read = {identity: read_whole(contents.read_at, entry) for identity, entry in entries.items()}
    arrays = {name: read[id(item.value)] for name, item in zip(names, items)}
    return arrays, len(contents.items) - len(items)
