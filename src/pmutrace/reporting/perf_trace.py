"""Print system calls in the layouts of `perf trace`."""

from __future__ import annotations

import errno
import json
import os
from collections import Counter
from collections.abc import Iterator

from pmutrace.analysis.perf_calls import Call
from pmutrace.analysis.perf_samples import UNKNOWN, Place
from pmutrace.reporting.perf_flags import NAMERS
from pmutrace.reporting.perf_table import printable

_MAX_ERRNO = 4095
_RESTARTS = {512: "ERESTARTSYS", 513: "ERESTARTNOINTR", 514: "ERESTARTNOHAND", 516: "ERESTART_RESTARTBLOCK"}
_RETURN_ADDRESSES = ("brk", "mmap", "mremap", "shmat")
_CURRENT_FOLDER = -100  # AT_FDCWD
_RESULT_COLUMN = 70
_FRAME_INDENT = " " * 39
_TITLES = "   syscall            calls  errors  total       min       avg       max       stddev"


def error_of(call: Call) -> int:
    return -call.result if call.result is not None and -_MAX_ERRNO <= call.result < 0 else 0


def _error_name(number: int) -> str:
    return errno.errorcode.get(number) or _RESTARTS.get(number, f"E{number}")


def _counter_name(field: str) -> str:
    return field.removeprefix("perf_cpu_").replace("_", "-")


def _argument(call: Call, name: str, value: object, names_flags: bool) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if value == _CURRENT_FOLDER and name.endswith("dfd"):
        return "CWD"
    if names_flags and isinstance(value, int) and value >= 0 and (namer := NAMERS.get((call.name, name))):
        return namer(value)
    is_bits = name in call.hexadecimal or name in ("flags", "prot")
    return f"{value:#x}" if isinstance(value, int) and value and is_bits else str(value)


def line(call: Call, origin: int, shows_comm: bool, names_flags: bool) -> str:
    thread = f"{call.comm}/{call.tid}" if shows_comm else str(call.tid)
    fields = (
        f"{k}: {_argument(call, k, v, names_flags)}" for k, v in call.fields.items() if not k.startswith("_")
    )
    text = f"{thread} {call.name}({', '.join(fields)})"
    stamp = f"{(call.time - origin) / 1e6:10.3f}"
    if call.name in ("minfault", "majfault") and call.fields.keys() >= {"ip", "addr"}:
        place = f"[{call.fields['ip']:#x}] => {call.fields['addr']:#x}"
        return printable(f"{stamp} ( 0.000 ms): {thread} {call.name} {place}")
    if not call.is_call:
        return printable(f"{stamp} {text}")
    if call.begin is None:
        text = f"{thread}  ... [continued]: {call.name}())"
    took = " " * 9 if call.duration is None else f"{call.duration / 1e6:6.3f} ms"
    if number := error_of(call):
        cause = "to be restarted" if number in _RESTARTS else os.strerror(number)
        result = f"-1 {_error_name(number)} ({cause})"
    elif call.result is None:
        result = "?"
    else:
        result = f"{call.result:#x}" if call.name in _RETURN_ADDRESSES else str(call.result)
    moved = [f"{_counter_name(k)}: {'?' if n is None else n}" for k, n in call.counts.items() if n != 0]
    counts = f"  [{', '.join(moved)}]" if moved and call.end is not None else ""
    return printable(f"{stamp} ({took}): {text:<{_RESULT_COLUMN}} = {result}{counts}")


def frame_line(place: Place) -> str:
    name = f"[{place.address:#x}]" if place.name == UNKNOWN else place.name
    return printable(f"{_FRAME_INDENT}{name} ({'inlined' if place.is_inlined else place.module})")


class _Row:
    def __init__(self) -> None:
        self.calls = self.timed = self.total = self.squares = self.longest = 0
        self.shortest = 2**63
        self.errors: Counter[int] = Counter()
        self.counts: Counter[str] = Counter()
        self.counted: Counter[str] = Counter()  # The calls that have each count.

    def add(self, call: Call) -> None:
        self.calls += 1
        if number := error_of(call):
            self.errors[number] += 1
        if (took := call.duration) is not None:
            self.timed += 1
            self.total += took
            self.squares += took * took
            self.shortest, self.longest = min(self.shortest, took), max(self.longest, took)
        for field, count in call.counts.items():
            if count is not None:
                self.counts[field] += count
                self.counted[field] += 1

    def figures(self, counters: list[str]) -> str:
        text = f"{self.calls:8} {self.errors.total():6}"
        if n := self.timed:
            mean = self.total / n
            variance = (n * self.squares - self.total**2) / (n * (n - 1)) if n > 1 else 0
            times = (self.total, self.shortest, mean, self.longest)
            text += "".join(f" {ns / 1e6:9.3f}" for ns in times)
            text += f" {100 * (variance / n) ** 0.5 / mean if mean else 0:9.2f}%"
        else:
            text += f"{'-':>10}" * 4 + f"{'-':>11}"
        for field in counters:
            mark = "~" if self.counted[field] < self.timed else ""
            text += f" {f'{mark}{self.counts[field]}' if self.counted[field] else '-':>14}"
        return text


class Summary:
    """For each thread, the calls that ended."""

    def __init__(self) -> None:
        self._rows: dict[int, dict[str, _Row]] = {}
        self._comms: dict[int, str] = {}
        self._events: Counter[int] = Counter()
        self._counters: dict[str, object] = {}

    def add(self, call: Call) -> None:
        self._comms[call.tid] = call.comm
        self._events[call.tid] += (call.begin is not None) + (call.end is not None)
        rows = self._rows.setdefault(call.tid, {})
        if call.end is not None:
            (rows.get(call.name) or rows.setdefault(call.name, _Row())).add(call)
            self._counters |= call.counts

    def lines(self, shows_errors: bool) -> Iterator[str]:
        counters = list(self._counters)
        titles = "".join(f" {_counter_name(field):>14}" for field in counters)
        yield from ("", " Summary of events:", "")
        for tid, events in reversed(self._events.most_common()):
            share = events / (self._events.total() or 1)
            yield f" {printable(self._comms[tid])} ({tid}), {events} events, {share:.1%}"
            yield ""
            yield _TITLES + titles
            yield f"{'':37}(msec)    (msec)    (msec)    (msec)        (%)"
            yield "   --------------- --------  ------ -------- --------- --------- ---------     ------"
            for name, row in sorted(self._rows[tid].items(), key=lambda item: -item[1].total):
                yield f"   {printable(name):<15} {row.figures(counters)}"
                if shows_errors:
                    yield from (
                        f"\t\t\t\t{_error_name(number)}: {n}" for number, n in row.errors.most_common()
                    )
            yield ""
