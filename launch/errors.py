"""Errors that the user can mend, and the words to describe them."""

import difflib
import json
import sys
from collections.abc import Iterable

LONGEST_VALUE = 80


class LaunchError(Exception):
    """Shown as its message alone, with no traceback."""


def say(text: str) -> None:
    print(f"distkit: {text}", file=sys.stderr, flush=True)


def shown(value: object) -> str:
    """`value` on one short line, much as TOML spells it."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]}..."


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` is most likely a misspelling of."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word[:LONGEST_VALUE].lower(), by_lowercase, n=1)
    return by_lowercase[matches[0]] if matches else None


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The nearest valid spelling of `word`, or all the choices if none is near."""
    choices = list(choices)
    match = nearest(word, choices)
    return f"did you mean {shown(match)}?" if match else f"choose from {', '.join(choices)}"
