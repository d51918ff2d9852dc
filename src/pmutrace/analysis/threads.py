"""Sum threads' rows per thread, process or host."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from pmutrace.analysis.rows import Row

# The kernel names each CPU's idle thread after it, and gives them all the id 0.
_IDLE = "idle"


def _titled(name: str, number: int | None) -> str:
    return f"{_IDLE if number == 0 else name or 'unnamed'} ({'unknown' if number is None else number})"


def join(rows: Iterable[Row]) -> list[Row]:
    """One row for each thread. A row with no pid joins the row that has the same tid and a pid."""
    rows = list(rows)
    pids = {(row.host, row.tid): row.pid for row in rows if row.pid is not None}
    joined: dict[object, Row] = {}
    for row in rows:
        pid = 0 if row.tid == 0 else pids.get((row.host, row.tid)) if row.pid is None else row.pid
        known = joined.get(key := (row.host, pid, row.tid))
        joined[key] = (
            known.plus(row)._replace(name=row.name or known.name) if known else row._replace(pid=pid)
        )
    return list(joined.values())


def roll_up(threads: Iterable[Row], by: str) -> list[Row]:
    """Sum the result of `join` into rows of the kind `by`. A thread of an unknown process keeps its row."""
    threads = [thread for thread in threads if thread.calls]
    groups: dict[object, Row] = {}
    # A process takes the name of its main thread.
    for thread in sorted(threads, key=lambda thread: (thread.tid != thread.pid, not thread.name)):
        if by == "host":
            row = thread._replace(kind=by, name=thread.host or "unknown", pid=None, tid=None)
        elif by == "process" and thread.pid is not None:
            row = thread._replace(kind=by, name=_titled(thread.name, thread.pid), tid=None)
        else:
            row = thread._replace(name=_titled(thread.name, thread.tid))
        key = (row.host, row.pid, row.tid)
        groups[key] = groups[key].plus(row) if key in groups else row
    return list(groups.values())
