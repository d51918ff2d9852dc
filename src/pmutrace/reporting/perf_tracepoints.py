"""A tracepoint's name and fields, as near as they can be to what `perf script` prints."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from pmutrace.trace.reader import Reader

_OF_SAMPLE = {"ip", "pid", "tid", "period", "callchain", "addr", "stack_cut"}
_SWITCH = "sched_switch"
# Scripts parse these events, so they are converted from LTTng's names and values back to the kernel's.
_SCHEDULING = (_SWITCH, "sched_waking", "sched_wakeup", "sched_wakeup_new")
_THREADS = {"tid": "pid", "prev_tid": "prev_pid", "next_tid": "next_pid"}
_PRIORITIES, _PRIORITY_SHIFT = ("prio", "prev_prio", "next_prio"), 100
_STATES, _PREEMPTED = "SDTtXZPI", 0x100
_STATES_SINCE = (4, 14)  # Before, the bits of prev_state had other meanings.


class Wording:
    """How to print the events of one class."""

    def __init__(self, trace: Reader, index: int, is_sampled: bool) -> None:
        class_ = trace.classes[index]
        env = trace.parts[class_.part].env
        is_lttngs = env.get("domain") == "kernel" and not is_sampled
        self._is_converted = is_lttngs and class_.name in _SCHEDULING
        self.stays_lttngs = is_lttngs and not self._is_converted
        self.name = f"sched:{class_.name}" if self._is_converted else class_.name
        system, _, event = self.name.partition(":")
        self._is_scheduling = system == "sched" and event in _SCHEDULING
        release = tuple(map(int, re.findall(r"\d{1,4}", str(env.get("kernel_release", "")))[:2]))
        self._knows_states = release >= _STATES_SINCE
        self._hidden = _OF_SAMPLE if is_sampled else {"callchain"}
        # In a sample, a field that is named like one of the sample's own has its subsystem in front.
        self._names = {f"{system}_{name}": name for name in _OF_SAMPLE} if is_sampled else {}
        self._names |= _THREADS if self._is_converted else {}

    def text(self, fields: Mapping[str, Any]) -> str:
        return " ".join(
            f"{self._names.get(name, name)}={self._value(name, value) if self._is_scheduling else value}"
            for name, value in fields.items()
            if name not in self._hidden and not name.startswith("_")
        )

    def _value(self, name: str, value: Any) -> object:
        if not isinstance(value, int):
            return value
        if name in _PRIORITIES and self._is_converted:
            return value + _PRIORITY_SHIFT
        if name == "prev_state":
            return f"{_state(value) if self._knows_states else value} ==>"
        return f"{value:03}" if name == "target_cpu" else value


def _state(bits: int) -> str:
    letters = "|".join(letter for place, letter in enumerate(_STATES) if bits >> place & 1) or "R"
    return f"{letters}+" if bits & _PREEMPTED else letters
