"""Words for what went wrong between ranks."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from distkit.transports.journal import KEPT, Call

_GROUPS_SHOWN = 8
ARRAY = b"array"  # tags a described array: (ARRAY, (layout, dtype, values), requires_grad)
TEXT = b"text"  # tags a value that is described by a name: (TEXT, name)

_SAME_CALLS = (
    "Every rank must make the same distkit calls on split tensors, in the same order. Look for "
    "a call under `if mesh.rank == ...`, or a loop whose length differs between ranks."
)
_SAME_DATA = (
    "Plain arrays and replicated tensors must hold the same values on every rank. Seed the "
    "generator that made them or draw them with distkit; to give each rank its own rows use "
    "from_shards, and to send one rank's data use split_data(..., root=0) or broadcast."
)
_SAME_DRAWS = (
    "Every rank must use the same seed and make the same draws from a shared generator; "
    "distkit gives each shard its own numbers."
)
_SAME_ARGUMENTS = "Every rank must pass the same arguments; do not derive this one from the rank."


class Account(NamedTuple):
    """One rank's side of a disagreement."""

    calls: dict[int, Call]
    waiting_in: str | None  # None: its program has ended


def name_ranks(ranks: Iterable[int]) -> str:
    """'rank 2', 'rank 0 and rank 2', or 'ranks 0-5, 7'."""
    ranks = sorted(ranks)
    if len(ranks) <= 3:
        return " and ".join(f"rank {rank}" for rank in ranks)
    runs = [[r for _, r in run] for _, run in groupby(enumerate(ranks), lambda p: p[1] - p[0])]
    return "ranks " + ", ".join(f"{r[0]}-{r[-1]}" if len(r) > 1 else str(r[0]) for r in runs)


def by_rank(texts: dict[int, str]) -> str:
    groups: dict[str, list[int]] = {}
    for rank, text in texts.items():
        groups.setdefault(text, []).append(rank)
    lines = [f"  {name_ranks(ranks)}: {text}" for text, ranks in groups.items()]
    if len(lines) > _GROUPS_SHOWN:
        lines[_GROUPS_SHOWN:] = [f"  and {len(lines) - _GROUPS_SHOWN} more variants"]
    return "\n".join(lines)


def _show(value: Any) -> str:
    if not isinstance(value, tuple | list):
        return repr(value)
    if value and value[0] == TEXT:
        return str(value[1])
    if value and value[0] == ARRAY:
        _, (layout, dtype, values), requires_grad = value
        notes = ", requires_grad" * requires_grad + (
            f", values {_values(values)}" if values else ""
        )
        return f"{np.dtype(dtype).name} {layout}{notes}"
    return f"({', '.join(map(_show, value))})"


def _values(summary: tuple[Any, int]) -> str:
    first, digest = summary
    return f"[{', '.join(map(str, first))}, ...] (digest {digest:016x})"


def _remedy(name: str, values: list[Any]) -> str:
    if name in ("generator", "seed"):
        return _SAME_DRAWS
    return _SAME_DATA if "(digest " in _show(values) else _SAME_ARGUMENTS


def _difference(calls: Sequence[Call]) -> str | None:
    """What differs between the ranks' calls at one position, if anything."""
    if len({call.op for call in calls}) > 1:
        made = by_rank({rank: f"{call.op} at {call.place}" for rank, call in enumerate(calls)})
        return f"ranks made different calls:\n{made}\n{_SAME_CALLS}"
    for name in dict.fromkeys(name for call in calls for name in call.arguments):
        values = [call.arguments.get(name, (TEXT, "left out")) for call in calls]
        if len({_show(value) for value in values}) > 1:
            passed = {r: f"{_show(v)} at {calls[r].place}" for r, v in enumerate(values)}
            headline = f"{calls[0].op}: ranks passed different values for `{name}`"
            return f"{headline}:\n{by_rank(passed)}\n{_remedy(name, values)}"
    return None


def first_difference(accounts: Sequence[Account]) -> str | None:
    """Describe the first call that all ranks reached and that differs between them."""
    for position in sorted(set.intersection(*(set(account.calls) for account in accounts))):
        if text := _difference([account.calls[position] for account in accounts]):
            return text
    return None


def explain_mismatch(accounts: Sequence[Account]) -> str:
    if text := first_difference(accounts):
        return text
    common = min(max(account.calls, default=-1) for account in accounts) + 1
    doing = {rank: _doing(account, common) for rank, account in enumerate(accounts)}
    if len(set(doing.values())) > 1:
        return f"ranks made different calls:\n{by_rank(doing)}\n{_SAME_CALLS}"
    return (
        f"ranks disagree in {doing[0]}: they are moving different tensors, or they parted more "
        f"than {KEPT} calls ago (call mesh.barrier() earlier to find where). {_SAME_CALLS}"
    )


def _doing(account: Account, position: int) -> str:
    call = account.calls.get(position)
    return f"{call.op} at {call.place}" if call else str(account.waiting_in)


def explain_departure(accounts: Sequence[Account]) -> str:
    left = [rank for rank, account in enumerate(accounts) if account.waiting_in is None]
    waiting = {r: f"waits in {a.waiting_in}" for r, a in enumerate(accounts) if a.waiting_in}
    return (
        f"{name_ranks(left)} left the program (it ended or called sys.exit) while others "
        f"still need it:\n{by_rank(waiting)}\n{_SAME_CALLS}"
    )


def explain_timeout(call: str, seconds: float, missing: Sequence[int] | None) -> str:
    if missing is None:
        who = "which ranks are missing cannot be known yet"
    elif missing:
        who = f"no answer from {name_ranks(missing)}"
    else:
        who = "every rank answers, so they wait in different calls"
    return (
        f"waited {seconds:g} s in {call}; {who}. If that is only slowness, raise the limit with "
        "init(timeout=...) or DISTKIT_TIMEOUT; 0 waits for ever."
    )
