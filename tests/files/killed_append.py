"""python killed_append.py FOLDER KIND, with fuse.c preloaded: kills an HDF5 append at each write.

Prints what h5py alone finds after each kill, and then what `load` finds.
"""

import ctypes
import itertools
import os
import shutil
import sys

import h5py
import numpy as np

import distkit as dk

# By kind: the old rows, and the options of the file and of the dataset. A node of the index holds
# 64 chunks, so the first append splits the root, and the second a leaf.
KINDS = {
    "root": (125, {}, {}),
    "leaf": (239, {"userblock_size": 512}, {}),
    "latest": (37, {"libver": "latest"}, {}),
    "gzip": (125, {}, {"compression": "gzip"}),
}


def verdict(read, old, new):
    try:
        found = read()
    except (OSError, ValueError, KeyError, RuntimeError):
        return "broken"
    known = {"old": old, "new": np.concatenate([old, new])}
    return next((word for word in known if np.array_equal(found, known[word])), "wrong")


def by_h5py():
    with h5py.File("x.h5") as file:
        return file["data"][...]


def main(folder, kind):
    os.chdir(folder)
    os.fsync = lambda fd: None
    rows, file_options, options = KINDS[kind]
    old, new = np.arange(rows) + 1.0, -np.arange(1.0, 10)
    with h5py.File("first.h5", "w", **file_options) as file:
        file.create_dataset("data", data=old, chunks=(2,), maxshape=(None,), **options)
    for number in itertools.count(1):
        shutil.copyfile("first.h5", "x.h5")
        if not (child := os.fork()):
            ctypes.c_int.in_dll(ctypes.CDLL(None), "fuse").value = number
            dk.save("x.h5", new, append=True)
            os._exit(0)
        is_killed = os.waitpid(child, 0)[1]
        print(verdict(by_h5py, old, new), verdict(lambda: dk.load("x.h5").numpy(), old, new))
        if not is_killed:
            return
        before = by_h5py()
        dk.save("x.h5", new, append=True)
        assert verdict(by_h5py, before, new) == "new"
        assert sorted(os.listdir()) == ["first.h5", "x.h5"]


if __name__ == "__main__":
    main(*sys.argv[1:])
