"""Read a TOML job file, and say what is wrong with it in its own terms."""

import os
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic_core import ValidationError

from distkit.launch.errors import LaunchError, nearest, shown, suggestion
from distkit.launch.jobs import schema
from distkit.launch.jobs.job import Job, Options, StepsJob
from distkit.launch.jobs.overrides import Place, override
from distkit.launch.jobs.paths import read_text

MOST_PROBLEMS = 5
# tomllib's time and memory grow with the square of a dotted key's length.
_DEEP_KEY = re.compile(
    r"""^[ \t\[]*(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*\.[ \t]*){16}""", re.M
)
_HEADER = re.compile(r"\s*\[+\s*[\"']?[A-Za-z]")
_PUBLIC_HEADER = re.compile(r"\s*\[+\s*(launch|slurm|job|job\.steps)\s*(\]|$)")

_EXPECTED = {
    "int_type": "an integer",
    "float_type": "a number",
    "bool_type": "true or false",
    "string_type": "text in quotes",
    "list_type": "a list in [brackets]",
    "dict_type": "a table",
}


def read_job_file(path: Path, overrides: Sequence[str] = ()) -> Job:
    """The job in `path`, changed by `--set`'s `overrides`, with every path made absolute."""
    tables = _parse(path)
    changed = [override(tables, text) for text in overrides]
    tables = _validated(tables, path, changed)
    launch = tables.get("launch", {})
    if "hosts" in launch and "hostfile" in launch:
        raise LaunchError(f"{path}: [launch] has both hosts and hostfile; keep one")
    if "/" in launch.get("mpiexec", ""):
        launch["mpiexec"] = str(path.absolute().parent / os.path.expanduser(launch["mpiexec"]))
    target = _target(tables["job"], path)
    env, slurm = tables.get("env", {}), tables.get("slurm", {})
    return Job(Options(**launch), env, slurm, path, overrides=tuple(overrides), **target)


def read_env_table(path: Path) -> dict[str, str]:
    """`[env]` alone: the rest of the file may need `--set` to be whole."""
    return dict(_validated({"env": _parse(path).get("env", {}), "job": {}}, path, [])["env"])


def _target(table: dict[str, Any], path: Path) -> dict[str, Any]:
    """The `Job` fields for the `[job]` table."""
    code_keys = [key for key in table if key in schema.CODE_JOB]
    steps_keys = [key for key in table if key in schema.STEPS_JOB]
    if steps_keys and code_keys:
        raise LaunchError(
            f"{path}: [job] has both {code_keys[0]} and {steps_keys[0]}; "
            "a job either runs a script or module, or runs steps from input to output"
        )
    if not steps_keys:
        if ("script" in table) == ("module" in table):
            raise LaunchError(f"{path}: [job] needs exactly one of script, module and input")
        return table
    for key in ("input", "output"):
        if key not in table:
            raise LaunchError(f"{path}: job.{key} is missing; write it before the first step")
    return {"steps": StepsJob(**table)}


def _parse(path: Path) -> dict[str, Any]:
    text = read_text(path, "job file")
    if _DEEP_KEY.search(text):
        raise LaunchError(f"{path}: a key has more than 16 parts")
    try:
        return tomllib.loads(text, parse_float=schema.SpeltFloat)
    except RecursionError:
        raise LaunchError(f"{path}: lists or tables are nested too deeply") from None
    except ValueError as error:
        raise LaunchError(f"{path}: not valid TOML: {error}{_excerpt(text, error)}") from None


def _excerpt(text: str, error: ValueError) -> str:
    """The line that `error` names, and advice on the commonest causes."""
    number = re.search(r"at line (\d+)", str(error))
    *above, line = text.split("\n")[: int(number[1])] if number else text.rstrip().split("\n")
    advice = ""
    if "\r" in line.strip():
        return "\nLines end in CR alone; save the file with LF or CRLF line endings."
    if "\\" in line:
        advice = "\nWrite / in paths, or put text with \\ in 'single quotes'."
    elif re.search("[\u2018\u2019\u201c\u201d\u00a0]", line):
        advice = "\nTOML needs straight quotes and ordinary spaces."
    if _may_be_private(above, line):
        key = re.match(r"\s*[\w.]+\s*=(?!=|\s*$)", line)
        return f"\n    {key[0].strip()[:200]} ...{advice}" if key else advice
    return f"\n    {line.strip()[:200]}{advice}"


def _may_be_private(above: list[str], line: str) -> bool:
    """Whether `line` may hold a value of `[env]`, even if that table is misspelt or misplaced."""
    headers = [each for each in above if _HEADER.match(each)]
    is_known = bool(headers and _PUBLIC_HEADER.match(headers[-1]))
    return not (is_known or _PUBLIC_HEADER.match(line)) or bool(re.search(r"\benv\b", line, re.I))


def _validated(tables: dict[str, Any], path: Path, changed: list[Place]) -> dict[str, Any]:
    def source(place: Place) -> str:
        is_set = any(place[: len(key)] == key[: len(place)] for key in changed)
        return "--set" if is_set else str(path)

    try:
        return schema.validate(tables, path.absolute().parent)
    except ValidationError as error:
        # A misspelt key is the cause of a missing one, so it comes first.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] == "missing")
        lines = [f"{source(one['loc'])}: {_describe(one)}" for one in problems[:MOST_PROBLEMS]]
        raise LaunchError("\n".join(lines)) from None


def _describe(problem: Any) -> str:
    place, kind, value = problem["loc"], problem["type"], problem["input"]
    limits = problem.get("ctx", {})
    if kind == "extra_forbidden":
        return _unknown_key(place, value)
    if kind == "missing":
        return f"the [{_name(place)}] table is missing"
    if kind == "too_long":
        return f"{_name(place)} has {len(value)} entries; the limit is {limits['max_length']}"
    if kind == "literal_error":
        reason = suggestion(str(value), re.findall(r"\w+(?=')", limits["expected"]))
    elif kind == "less_than_equal":
        reason = f"the limit is {limits['le']}"
    elif kind == "greater_than_equal":
        reason = f"must be at least {limits['ge']}"
    elif place == ("job", "steps"):
        reason = "start each step with [[job.steps]], in double brackets"
    elif kind in _EXPECTED:
        reason = f"expected {_EXPECTED[kind]}"
    else:
        reason = str(limits.get("error", problem["msg"]))
    if place[0] == "env":
        # Its values may be passwords, and so may the end of a mistyped name.
        name = re.sub(r"[=: ].*", "...", _name(place), flags=re.S)
        return f"{name}: {reason}"
    return f"{_name(place)} = {shown(value)}: {reason}"


def _name(place: tuple[str | int, ...]) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)
    return "".join(parts).removeprefix(".").removesuffix(".[key]")[:100]


def _unknown_key(place: tuple[str, ...], value: object) -> str:
    key, table = place[-1], place[0] if len(place) > 1 else ""
    home = next((name for name, keys in schema.KEYS.items() if name and key in keys), None)
    advice = suggestion(key, schema.KEYS[table])
    if home and (not table or not nearest(key, schema.KEYS[table])):
        advice = f"it belongs under [{home}]"
    # Anything else may be a variable that was meant for [env].
    is_public = not key.isupper() and (home or (table and nearest(key, schema.KEYS[table])))
    given = f" = {shown(value)}" if is_public and not isinstance(value, dict) else ""
    return f"{_name(place)}{given}: unknown key; {advice}"
