"""A finished profile, and its folder."""

import csv
import html
import json
import os
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from distkit.core.profiling.findings import report
from distkit.core.profiling.folders import earlier_profile, set_aside
from distkit.core.profiling.log import Log, Row
from distkit.core.profiling.pictures import timeline, trace

_LOGS = ".rank-*.json"


class Profile:
    """Every rank's record. It prints as the findings and a table, and a notebook draws it."""

    def __init__(self, logs: Sequence[Log] = ()) -> None:
        self._logs = sorted(logs, key=lambda log: log.rank)

    def _finished(self) -> list[Log]:
        if not self._logs:
            raise RuntimeError("a profile has no results until its `with` block has ended well")
        return self._logs

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A dict for each rank, source line and op."""
        return [{"rank": log.rank, **asdict(row)} for log in self._finished() for row in log.rows]

    def __repr__(self) -> str:
        return report(self._logs) if self._logs else "<an unfinished profile>"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>{timeline(self._logs) if self._logs else ''}"

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write report.txt, lines.csv, trace.json and timeline.svg. Call it on one rank.

        An earlier profile there moves into a subfolder. Other files of these names are an error.
        """
        logs, path = self._finished(), Path(folder)
        path.mkdir(parents=True, exist_ok=True)
        texts = {
            "report.txt": f"{self}\n",
            "trace.json": json.dumps(trace(logs)),
            "timeline.svg": timeline(logs),
        }
        set_aside(path, earlier_profile(path))
        for name, text in texts.items():
            (path / name).write_text(text, "utf-8", "backslashreplace")
        with open(path / "lines.csv", "w", encoding="utf-8", errors="backslashreplace") as file:
            table = csv.DictWriter(file, ["rank", *(field.name for field in fields(Row))])
            table.writeheader()
            table.writerows(self.rows)


def write_log(log: Log, folder: Path) -> None:
    """In one step, since the rank may be killed at any time."""
    path = folder / _LOGS.replace("*", str(log.rank))
    path.with_suffix(".new").write_text(json.dumps(log.as_data()))
    path.with_suffix(".new").replace(path)


def take_logs(folder: Path) -> list[Log]:
    """Read and remove what the ranks have written."""
    logs = []
    for path in folder.glob(_LOGS):
        logs.append(Log.from_data(json.loads(path.read_text())))
        path.unlink()
    return logs
