"""Words for what went wrong between ranks, which are named by their numbers in the world."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest

from distkit.core.devices.dtypes import dtype_of
from distkit.core.transports.agreement.journal import KEPT, Call

_GROUPS_SHOWN = 8
_NOTICE_LENGTH = 1000  # short enough to be delivered without the sender's further help

LEFT = "left the program (it ended or called sys.exit)"
_SAME_CALLS = (
    "Every rank must make the same distkit calls on split tensors and files, in the same order. "
    "Look for a call under `if mesh.rank == ...`, or a loop whose length differs between ranks."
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

    rank: int
    calls: list[Call]
    waiting_in: str | None  # None: its program has ended
    handling: str | None  # the traceback of an exception that is under way, as in `finally`


def summarize(error: BaseException) -> str:
    text = f"{type(error).__name__}: {error}".removesuffix(": ")[:_NOTICE_LENGTH]
    return text.encode(errors="backslashreplace").decode()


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
    """An argument, from the form that distkit/engine/toolkit/describing.py gives it."""
    match value:
        case bytes():
            return value.decode(errors="backslashreplace")
        case list():
            return f"({', '.join(map(_show, value))}{',' * (len(value) == 1)})"
        case length, checksum:
            return f"a list of {length} (digest {checksum.hex()})"
        case _, _, _:
            return f"slice{_show(list(value))}"
        case layout, code, requires_grad, values:
            dtype = dtype_of("".join(code).lstrip("="))
            text = f"{dtype} {layout if isinstance(layout, str) else _show(layout)}"
            return text + ", requires_grad" * requires_grad + _show_values(dtype, values)
    return repr(value)


def _show_values(dtype: np.dtype, values: bytes | None) -> str:
    if not values:
        return ""
    first = np.frombuffer(values, dtype, count=1)[0]
    return f", first value {first} (digest {xxh3_64_hexdigest(values)})"


def _remedy(name: str, values: list[Any]) -> str:
    if name in ("generator", "seed"):
        return _SAME_DRAWS
    return _SAME_DATA if "(digest " in _show(values) else _SAME_ARGUMENTS


def _difference(calls: Mapping[int, Call]) -> str | None:
    """What differs between the ranks' calls at one position, if anything."""
    op, *other_ops = {call.op for call in calls.values()}
    if other_ops:
        made = by_rank({rank: f"{call.op} at {call.place}" for rank, call in calls.items()})
        return f"ranks made different calls:\n{made}\n{_SAME_CALLS}"
    for name in dict.fromkeys(name for call in calls.values() for name in call.arguments):
        values = [call.arguments.get(name, b"left out") for call in calls.values()]
        if len({_show(value) for value in values}) > 1:
            passed = {r: f"{_show(v)} at {calls[r].place}" for r, v in zip(calls, values)}
            headline = f"{op}: ranks passed different values for `{name}`"
            return f"{headline}:\n{by_rank(passed)}\n{_remedy(name, values)}"
    return None


def first_difference(accounts: Sequence[Account]) -> str | None:
    """Describe the first call that all ranks reached and that differs between them."""
    ranks = [account.rank for account in accounts]
    positions = (dict(zip(ranks, calls)) for calls in zip(*(it.calls for it in accounts)))
    return next(filter(None, map(_difference, positions)), None)


def explain_mismatch(accounts: Sequence[Account], platforms: dict[int, str]) -> str:
    cause = first_difference(accounts) or _parting(accounts)
    if cause.endswith(_SAME_DATA) and len(set(platforms.values())) > 1:
        cause += (
            "\nOr the ranks rounded differently, since their processors or libraries differ:\n"
            f"{by_rank(platforms)}\nUse hosts of one kind with one set of versions, or switch off "
            "the extra features with NPY_DISABLE_CPU_FEATURES and OPENBLAS_CORETYPE."
        )
    return cause + _exception_under_way(accounts)


def _parting(accounts: Sequence[Account]) -> str:
    common = min(len(account.calls) for account in accounts)
    doing = {account.rank: _doing(account, common) for account in accounts}
    if len(set(doing.values())) > 1:
        return f"ranks made different calls:\n{by_rank(doing)}\n{_SAME_CALLS}"
    call = doing[accounts[0].rank]
    if common == KEPT:
        return (
            f"ranks parted before {call}, after the first {KEPT} calls since they last "
            f"communicated. Call mesh.barrier() in between to find where. {_SAME_CALLS}"
        )
    return f"ranks are moving different tensors in {call}. {_SAME_CALLS}"


def _doing(account: Account, position: int) -> str:
    for call in account.calls[position:]:
        return f"{call.op} at {call.place}"
    return str(account.waiting_in)


def unwinding(accounts: Sequence[Account]) -> Account | None:
    """The first rank that is handling an exception, unless all are."""
    found = [account for account in accounts if account.handling]
    return found[0] if 0 < len(found) < len(accounts) else None


def _exception_under_way(accounts: Sequence[Account]) -> str:
    if (account := unwinding(accounts)) is None:
        return ""
    trace = textwrap.indent(str(account.handling).rstrip(), "  | ")
    return f"\nThe likely cause is that rank {account.rank} was handling this exception:\n{trace}"


def explain_departure(accounts: Sequence[Account]) -> str:
    left = [account.rank for account in accounts if account.waiting_in is None]
    waiting = {it.rank: f"waiting in {it.waiting_in}" for it in accounts if it.waiting_in}
    return (
        f"{name_ranks(left)} {LEFT} while others still need it:\n{by_rank(waiting)}\n"
        f"{_SAME_CALLS}{_exception_under_way(accounts)}"
    )


def explain_timeout(
    call: str, seconds: float, members: Sequence[int], answers: Mapping[int, Any]
) -> str:
    """`answers` says where ranks wait, or has None for those that left. It may be empty.

    Its keys are positions in `members`.
    """
    if not answers:
        who = "which ranks are missing cannot be known before ranks have met"
    elif missing := [rank for at, rank in enumerate(members) if at not in answers]:
        who = f"no answer from {name_ranks(missing)}"
    else:
        who = "every rank answers"
    doing = {members[at]: f"waiting in {it}" if it else LEFT for at, it in sorted(answers.items())}
    lines = [
        f"waited {seconds:g} s in {call}; {who}.",
        by_rank(doing),
        "If that is only slowness, raise the limit with init(timeout=...) or DISTKIT_TIMEOUT; "
        "0 waits for ever.",
    ]
    return "\n".join(filter(None, lines))
