"""Runs Markdown pages' examples on this rank: `python documents.py PAGE...`.

Each page's `python` blocks are one program. An `output` block holds what the `python` block before
it prints; without one it must print nothing. There `...` matches anything, and so does the word
after `kernel:`, which depends on the processor. Ranks other than 0 may also stay silent. A comment
on the line before a `python` block, `<!-- test: skip -->` or `<!-- test: 2 ranks -->`, leaves it
out, or runs it on that many ranks only.
"""

import contextlib
import doctest
import io
import re
import sys
from pathlib import Path

import distkit as dk

FENCE = re.compile(r"^(?:<!-- test: ([^\n]+) -->\n+)?```(\w*)\n(.*?)^```$", re.M | re.S)


def examples(text):
    """Each example's condition, its code at its own line numbers, and its expected output."""
    found = []
    for match in FENCE.finditer(text):
        condition, language, body = match.groups()
        if language == "python":
            found.append([condition, "\n" * text.count("\n", 0, match.start(3)) + body, ""])
        elif language == "output":
            found[-1][2] += body
    return found


def applies(condition, num_ranks):
    if condition in (None, "skip"):
        return condition is None
    return int(re.fullmatch(r"(\d+) ranks?", condition)[1]) == num_ranks


def run_page(path):
    mesh, names = dk.init(), {"__name__": "__main__"}
    for condition, code, expected in examples(path.read_text(encoding="utf-8")):
        if not applies(condition, mesh.num_ranks):
            continue
        with contextlib.redirect_stdout(io.StringIO()) as stream:
            exec(compile(code, str(path), "exec"), names)
        printed, pattern = stream.getvalue(), re.sub(r"kernel: \w+", "kernel: ...", expected)
        matches = doctest.OutputChecker().check_output(pattern, printed, doctest.ELLIPSIS)
        if not matches and (printed or mesh.rank == 0):
            raise AssertionError(f"{code.strip()}\n\nprinted:\n{printed}\nexpected:\n{expected}")


if __name__ == "__main__":
    for page in sys.argv[1:]:
        run_page(Path(page))
