"""`--set table.key=value`: changes to a job file's tables, made before they are checked."""

import re
import tomllib
from typing import Any

from distkit.launch.errors import LaunchError, shown
from distkit.launch.jobs import schema

Place = tuple[str | int, ...]

_KEY = re.compile(r"[\w-]+(\.[\w-]+|\[[0-9]{1,9}\]){1,15}", re.ASCII)
# Keys that exclude each other: setting one takes the other's place.
_PAIRS = (("launch", "hosts", "hostfile"), ("job", "script", "module"))
_RIVALS: dict[Place, str] = {
    (table, key): rival for table, a, b in _PAIRS for key, rival in ((a, b), (b, a))
}


def override(tables: dict[str, Any], text: str) -> Place:
    """Apply one `--set` to `tables`, and return the place that it changed."""
    key, equals, value = text.partition("=")
    if not equals or not _KEY.fullmatch(key := key.strip()):
        # The rest may be the value of a variable, and private.
        start = re.sub(r"([^\w.\[\]-]).+", r"\1...", text.strip(), count=1, flags=re.S)
        raise LaunchError(f"--set {shown(start)}: write table.key=value, such as launch.seed=3")
    words = re.findall(r"[\w-]+", key)
    place: list[Any] = []
    holder: Any = tables
    for word in words:
        if place:
            holder = holder.setdefault(place[-1], {}) if type(holder) is dict else holder[place[-1]]
        place.append(_entry(holder, word, key, ".".join(words[: len(place)])))
    holder[place[-1]] = _value(words, value.strip())
    if rival := _RIVALS.get(tuple(place)):
        holder.pop(rival, None)
    return tuple(place)


def _entry(holder: object, word: str, key: str, name: str) -> str | int:
    """What `word` picks from `holder`, which messages call `name`."""
    if isinstance(holder, dict):
        return word
    if not isinstance(holder, list):
        raise LaunchError(f"--set {key}: {name} is a single value, with nothing inside it")
    if not re.fullmatch("[0-9]{1,9}", word) or int(word) >= len(holder):
        raise LaunchError(
            f"--set {key}: {name} is a list of {len(holder)}; pick an entry by its number, "
            f"counting from 0, as in {name}[0]"
        )
    return int(word)


def _value(words: list[str], text: str) -> Any:
    """As TOML reads `text`; but text needs no quotes, which the shell would take anyway."""
    is_toml = text.startswith(("[", "{", '"', "'"))
    in_text_list = words[1] in ("args", "mpi_args", "modules", "hosts") and len(words) > 2
    if not is_toml and (in_text_list or schema.takes_text(words[0], words[1], text)):
        return text
    try:
        (value,) = tomllib.loads(f"value = {text}", parse_float=schema.SpeltFloat).values()
    except (ValueError, RecursionError):
        if is_toml:
            raise LaunchError(
                f"--set {'.'.join(words)}: that is not a TOML value; text inside a list "
                "needs quotes that the shell leaves alone, as in 'job.args=[\"--lr\", 0.1]'"
            ) from None
        return text
    return value
