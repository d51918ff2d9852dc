"""Give the threads of a program in a pid namespace the ids that kernel events have for them."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from pmutrace.analysis.part import PartSums
    from pmutrace.trace.reader import Reader

_DESCRIPTION = "lttng_statedump_process_state"
_IDS = ("vpid", "vtid", "pid", "tid")
_AMBIGUOUS = "threads in several pid namespaces have the same id, so their own events are in rows by that id"

_Ids = tuple[int | None, int | None]  # of a process and a thread


def described(trace: Reader, parts: set[int]) -> dict[_Ids, set[tuple[int, int]]]:
    """For each id in a namespace, the host's ids of the threads that had it."""
    classes = [
        class_.index_
        for class_ in trace.classes
        if class_.part in parts and class_.name == _DESCRIPTION and None not in map(class_.slot, _IDS)
    ]
    streams = [index for index, stream in enumerate(trace.streams) if stream.part in parts]
    found: dict[_Ids, set[tuple[int, int]]] = {}
    for event in trace.cursor(classes, streams=streams) if classes else ():
        vpid, vtid, pid, tid = (event[name] for name in _IDS)
        found.setdefault((vpid, vtid), set()).add((pid, tid))
    return found


def use_host_ids(trace: Reader, parts: Sequence[PartSums]) -> None:
    for host in {part.host for part in parts if part.is_per_cpu}:
        kernels = [part for part in parts if part.host == host and part.is_per_cpu]
        programs = [part for part in parts if part.host == host and not part.is_per_cpu]
        seen = {row.tid for part in kernels for row in part.threads if row.calls}
        # With no namespace, the ids match already, and a second pass over the events is not needed.
        if all(row.tid in seen for part in programs for row in part.threads):
            continue
        ids = described(trace, {part.index for part in kernels})
        unknown = seen - {tid for threads in ids.values() for _, tid in threads}
        for part in programs:
            _renumber(part, ids, unknown)


def _renumber(part: PartSums, ids: dict[_Ids, set[tuple[int, int]]], unknown: set[int | None]) -> None:
    """`unknown` has threads that the state dump lacks. A program's id may be one of those host ids."""
    lanes = {}
    for at, row in enumerate(part.threads):
        threads = ids.get((row.pid, row.tid), set())
        if len(threads) + (row.tid in unknown) > 1:
            part.notes.append(_AMBIGUOUS)
        elif threads:
            [(pid, tid)] = threads
            part.threads[at] = row._replace(pid=pid, tid=tid)
            lanes["thread", row.tid] = ("thread", tid)
    for piece in part.pieces:
        piece.keys.update({lane: lanes.get(key, key) for lane, key in piece.keys.items()})
