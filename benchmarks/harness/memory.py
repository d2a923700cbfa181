"""How far a call raises a process's resident memory, whichever library allocates it. Linux only."""

import ctypes
import re
from pathlib import Path


def _resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])


def with_peak(run):
    """`run`'s result, and the most bytes that were held meanwhile beyond those held before."""
    ctypes.CDLL(None).malloc_trim(0)  # freed memory that glibc keeps would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _resident("VmRSS")
    result = run()
    return result, _resident("VmHWM") - before
