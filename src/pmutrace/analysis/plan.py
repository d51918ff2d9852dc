"""Decide what the C fold does with each class of a trace's events."""

from __future__ import annotations

import re

from pmutrace.analysis import calls
from pmutrace.analysis.rows import ELAPSED, OFF_CPU, TIME
from pmutrace.errors import Error
from pmutrace.trace import vocabulary
from pmutrace.trace.fields import ARRAY, FLOAT, INTEGER, STRING, TEXT, Field
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from pmutrace.trace.catalog import EventClass, Part

# native/include/fold_listener.h, and fold.h, step.h and sums.h in native/fold, have the same numbers.
PLAIN, SPAN_BEGIN, SPAN_END, CALL, RESUME, RETURN, YIELD, TASK_SWITCH = range(8)
SYSCALL_ENTRY, SYSCALL_EXIT, SYSCALL_ALONE, SWITCH, WAKE, FORK, DESCRIBE, SAMPLE = range(8, 16)
GC_BEGIN, GC_END = range(16, 18)
ENTER, LEAVE, SPAWN, JOB_BEGIN, JOB_END, WAIT_BEGIN, WAIT_END = range(18, 25)
BY_NAME, BY_FIELD, BY_CPU = range(3)
NO_SLOT = TEXT_FORMAT = -1
OTHER_FORMAT, REST_FORMAT, LINE_FORMAT = -2, -3, -4
RETURNS, ENDS_THREAD, RETURNS_UNNAMED, MAY_REPLACE_THREAD = range(4)
NO_WEIGHT, BY_EVENT, BY_OFF_CPU_TIME = range(3)
MAX_COUNTERS = 62
_MOST_STACKED = 8  # With more kinds of event that have stacks, all are counted as one.

ROLL_UPS = ("thread", "process", "host")

_NUMBER, _WORDS = (INTEGER,), (STRING, TEXT)
_TEXT_SLOTS = {"name", "comm", "other_comm", "file"}
_SYSCALL = re.compile(r"((?:compat_)?)syscall_(entry|exit)_(.+)")

# An event's action, and the payload field for each slot that the action reads.
_Meanings = dict[str, tuple[int, dict[str, str]]]
_USER_EVENTS: _Meanings = {
    vocabulary.SPAN_BEGIN: (SPAN_BEGIN, {"tid": "tid", "id": "span_id", "name": "span_name"}),
    vocabulary.SPAN_END: (SPAN_END, {"tid": "tid", "id": "span_id"}),
    vocabulary.CALL: (CALL, {"tid": "tid", "name": "function"}),
    vocabulary.RESUME: (RESUME, {"tid": "tid", "name": "function"}),
    vocabulary.RETURN: (RETURN, {"tid": "tid"}),
    vocabulary.NATIVE_CALL: (CALL, {"tid": "tid", "name": "function"}),
    vocabulary.NATIVE_RETURN: (RETURN, {"tid": "tid"}),
    **{
        name: (ENTER if is_entry else LEAVE, {"address": "addr"} if has_address else {})
        for name, (is_entry, has_address) in calls.LTTNG.items()
    },
    vocabulary.YIELD: (YIELD, {"tid": "tid"}),
    vocabulary.TASK_SWITCH: (TASK_SWITCH, {"tid": "tid", "id": "task_id"}),
    vocabulary.SPAWN: (SPAWN, {"tid": "tid", "id": "spawned_id"}),
    vocabulary.JOB_BEGIN: (JOB_BEGIN, {"tid": "tid", "id": "job_id", "state": "job_kind", "comm": "worker"}),
    vocabulary.JOB_END: (JOB_END, {"tid": "tid", "id": "job_id"}),
    vocabulary.WAIT_BEGIN: (
        WAIT_BEGIN,
        {"tid": "tid", "id": "task_id", "name": "wait", "address": "awaited_id", "period": "timeout"},
    ),
    vocabulary.WAIT_END: (WAIT_END, {"tid": "tid", "id": "awaited_id"}),
    vocabulary.GC_BEGIN: (GC_BEGIN, {"tid": "tid"}),
    vocabulary.GC_END: (GC_END, {"tid": "tid"}),
}
_SWITCH_FIELDS = {"tid": "prev_tid", "comm": "prev_comm", "other_tid": "next_tid", "other_comm": "next_comm"}
_KERNEL_EVENTS: _Meanings = {
    "sched_switch": (SWITCH, _SWITCH_FIELDS | {"state": "prev_state"}),
    "sched_waking": (WAKE, {"other_tid": "tid"}),
    "sched_wakeup": (WAKE, {"other_tid": "tid"}),
    "sched_wakeup_new": (WAKE, {"other_tid": "tid"}),
    "sched_process_fork": (
        FORK,
        {"other_tid": "child_tid", "other_pid": "child_pid", "other_comm": "child_comm"},
    ),
    "lttng_statedump_process_state": (
        DESCRIBE,
        {"other_tid": "tid", "other_pid": "pid", "other_comm": "name"},
    ),
}
_SAMPLE_FIELDS = {"address": "ip", "pid": "pid", "tid": "tid", "period": "period"}
_UNUSUAL_RETURNS = {
    **dict.fromkeys(("exit", "exit_group"), ENDS_THREAD),
    "rt_sigreturn": RETURNS_UNNAMED,  # It replaces the registers, with the call's number among them.
    **dict.fromkeys(("execve", "execveat"), MAY_REPLACE_THREAD),  # The caller takes its main thread's id.
}
# The kernel makes these calls itself, to run a probe.
_PROBE_CALLS = ("uprobe", "uretprobe")
# `perf data convert --to-ctf` keeps the kernel's own names, and has no contexts.
_PERF_EVENTS: _Meanings = {
    "sched:sched_switch": (
        SWITCH,
        _SWITCH_FIELDS | {"tid": "prev_pid", "other_tid": "next_pid", "state": "prev_state"},
    ),
    **{f"sched:sched_{name}": (WAKE, {"other_tid": "pid"}) for name in ("waking", "wakeup", "wakeup_new")},
    "perf_comm": (DESCRIBE, {"other_tid": "tid", "other_pid": "pid", "other_comm": "comm"}),
}
_PERF_SAMPLE_FIELDS = {slot: f"perf_{name}" for slot, name in _SAMPLE_FIELDS.items()}
# A tracepoint's common_pid is a thread id. It comes last to win: perf_tid is -1 in a thread that ends.
_PERF_CONTEXTS = (("cpu", "perf_cpu"), ("pid", "perf_pid"), ("tid", "perf_tid"), ("tid", "common_pid"))
_COLLECTION = "python:gc"


class Step(NamedTuple):
    """One class's action. The members from `tid` on are *slots*: indexes into its events' values."""

    action: int
    label: bytes
    counters: tuple[int, ...]
    format: int = TEXT_FORMAT
    measure: int = 0
    returns: int = RETURNS
    weight: int = NO_WEIGHT
    tid: int = NO_SLOT
    pid: int = NO_SLOT
    comm: int = NO_SLOT
    cpu: int = NO_SLOT
    key: int = NO_SLOT
    name: int = NO_SLOT
    id: int = NO_SLOT
    state: int = NO_SLOT
    other_tid: int = NO_SLOT
    other_pid: int = NO_SLOT
    other_comm: int = NO_SLOT
    address: int = NO_SLOT
    stack: int = NO_SLOT
    period: int = NO_SLOT
    line: int = NO_SLOT
    file: int = NO_SLOT
    wait: int = NO_SLOT


def field_name(text: str) -> str:
    """The name of the field for a context as the user types it, such as ``$app.web:route``."""
    return re.sub(r"[^A-Za-z0-9_]", "_", text.strip()).strip("_")


class Plan:
    """How to fold one part of a trace, with its rows grouped `by` something."""

    def __init__(self, part: Part, classes: Sequence[EventClass], by: str) -> None:
        self._classes = classes
        self._names = {class_.name for class_ in classes}
        self._probes = {class_.name for class_ in classes if _is_probe(class_)}
        self._by = "cpu_id" if by == "cpu" else by
        self.grouping = BY_CPU if by == "cpu" else BY_NAME if by in ("name", *ROLL_UPS) else BY_FIELD
        self.is_foreign = "pmutrace_format" not in part.env
        self._is_perfs = part.env.get("tracer_name") == "perf"
        self.is_per_cpu = part.env.get("domain") == "kernel" or any(c.scope == "cpu" for c in part.counters)
        self.sampled = list(dict.fromkeys(class_.name for class_ in classes if self._is_sample(class_)))
        self.counters = part.counters
        self.measures = [ELAPSED, TIME, *(counter.field for counter in self.counters), *self.sampled]
        self._stacked = self._stack_measures()
        self.stacked = list(dict.fromkeys(self._stacked.values()))  # the measures of other events' stacks
        self.measures += self.stacked
        self.has_stacks = bool(self.sampled or self.stacked)
        if len(self.measures) - 2 > MAX_COUNTERS:
            raise Error(f"{part.folder} has over {MAX_COUNTERS} counters, the most that a report can sum")
        self.has_switches = self.is_per_cpu and any(self._meaning(c)[0] == SWITCH for c in classes)
        self.follows_tasks = self.has_switches and part.env.get("scope") == "tasks"
        self.formats: list[Field] = []  # of the numbers that rows are grouped by
        self.steps = tuple(map(self._step, classes))
        self.has_addressed_calls = any(
            step.action == ENTER and step.address != NO_SLOT for step in self.steps
        )

    def _stack_measures(self) -> dict[int, str]:
        """For each class that has a stack and is not a sample, the measure that the stack adds to."""
        stacked = [
            c for c in self._classes if self.is_per_cpu and not self.is_foreign and _stack(c) != NO_SLOT
        ]
        actions = {class_.index_: self._meaning(class_)[0] for class_ in stacked}
        waits = {
            c.index_: OFF_CPU for c in stacked if actions[c.index_] == SWITCH and c.slot("wait") is not None
        }
        # The end of a call repeats the stack of its beginning. --off-cpu needs only the times of wake-ups.
        idle = (SAMPLE, SYSCALL_EXIT, LEAVE, DESCRIBE, *((SWITCH, WAKE) if waits else ()))
        counted = {c.index_: c.name for c in stacked if actions[c.index_] not in idle}
        return waits | (dict.fromkeys(counted, "events") if len(counted) > _MOST_STACKED else counted)

    def _is_sample(self, class_: EventClass) -> bool:
        if self._is_perfs:
            return class_.slot("common_type") is None and _payload(class_, _PERF_SAMPLE_FIELDS) is not None
        return self.is_per_cpu and not self.is_foreign and _payload(class_, _SAMPLE_FIELDS) is not None

    def _meaning(self, class_: EventClass) -> tuple[int, dict[str, int]]:
        """A class's action and slots. One with a known name that lacks the usual fields is PLAIN."""
        meanings = _PERF_EVENTS if self._is_perfs else _KERNEL_EVENTS if self.is_per_cpu else _USER_EVENTS
        action, fields = meanings.get(class_.name, (PLAIN, {}))
        if self._is_sample(class_):
            action, fields = SAMPLE, _PERF_SAMPLE_FIELDS if self._is_perfs else _SAMPLE_FIELDS
        elif self.is_per_cpu and (syscall := _SYSCALL.fullmatch(class_.name)):
            is_paired = f"{syscall[1]}syscall_exit_{syscall[3]}" in self._names
            action = SYSCALL_EXIT if syscall[2] == "exit" else SYSCALL_ENTRY if is_paired else SYSCALL_ALONE
            action = PLAIN if syscall[3] in _PROBE_CALLS else action
        elif self.is_per_cpu and action == PLAIN and (probe := calls.probe(class_.name, self._probes)):
            action = ENTER if probe[0] else LEAVE
        slots = _payload(class_, fields)
        return (PLAIN, {}) if slots is None else (action, slots)

    def _step(self, class_: EventClass) -> Step:
        action, slots = self._meaning(class_)
        label = class_.name
        if action in (SYSCALL_ENTRY, SYSCALL_EXIT, SYSCALL_ALONE):
            label = _SYSCALL.sub(r"\1\3", label)
            slots["returns"] = _UNUSUAL_RETURNS.get(label.removeprefix("compat_"), RETURNS)
        elif action in (CALL, RESUME):
            slots |= _payload(class_, {"line": "def_line", "file": "def_file"}) or {}
        elif action == SPAN_END:
            slots |= _payload(class_, {"state": vocabulary.SPAN_CONTINUES}) or {}
            slots |= _payload(class_, {"wait": vocabulary.SPAN_YIELDS}) or {}
        elif action in (GC_BEGIN, GC_END):
            label = _COLLECTION
        elif action in (ENTER, LEAVE):
            label = probe[1] if (probe := calls.probe(label, self._probes)) else label if slots else ""
        elif action == TASK_SWITCH:
            slots |= _payload(class_, {"state": "task_kind"}) or {}
        elif action == SWITCH:
            slots["wait"] = _find(class_, range(len(class_.fields)), _NUMBER, "wait")
        elif action == SAMPLE:
            slots |= {"measure": self.measures.index(label), "stack": _stack(class_)}
        if measure := self._stacked.get(class_.index_):
            weight = BY_OFF_CPU_TIME if measure == OFF_CPU else BY_EVENT
            slots |= {"measure": self.measures.index(measure), "stack": _stack(class_), "weight": weight}
        # sched_switch has the host's ids, which a container's vtid cannot be matched with.
        prefixes = ("",) if self.has_switches else ("", "v") if self.is_per_cpu else ("v", "")
        contexts = {
            "tid": _context(class_, _NUMBER, *(f"{prefix}tid" for prefix in prefixes)),
            "pid": _context(class_, _NUMBER, *(f"{prefix}pid" for prefix in prefixes)),
            "comm": _context(class_, _WORDS, "thread_name", "procname"),
            "cpu": _context(class_, _NUMBER, "cpu_id"),
        }
        for slot, name in _PERF_CONTEXTS if self._is_perfs else ():
            contexts |= _payload(class_, {slot: name}) or {}
        counters = [_context(class_, _NUMBER, counter.field) for counter in self.counters]
        counters += [NO_SLOT] * (len(self.sampled) + len(self.stacked))
        encoded = label.encode(errors="backslashreplace")
        return Step(action, encoded, tuple(counters), **contexts | slots | self._key(class_))

    def _key(self, class_: EventClass) -> dict[str, int]:
        """The slot and format of the value that rows are grouped by, if the class has it."""
        # A task switch names the next task, but the counts before it belong to the previous one.
        is_coming_task = class_.name == vocabulary.TASK_SWITCH and self._by in ("task_id", "task_name")
        # In the same way, a task names its wait before it waits.
        is_coming_wait = class_.name == vocabulary.WAIT_BEGIN and self._by == "wait"
        if self.grouping == BY_NAME or is_coming_task or is_coming_wait:
            return {}
        slot = class_.slot(self._by)
        # --off-cpu lists the threads only to name them. Their `status` is not that of a request.
        if self._meaning(class_)[0] == DESCRIBE and OFF_CPU in self.stacked and self.grouping == BY_FIELD:
            slot = slot if slot is not None and slot < class_.payload_start else None
        if self.grouping == BY_CPU and class_.slot("perf_cpu") is not None and self._is_perfs:
            slot = class_.slot("perf_cpu")
        if slot is None or (field := class_.fields[slot]).kind not in (*_WORDS, INTEGER, FLOAT):
            return {}
        if field.kind in _WORDS:
            return {"key": slot}
        # Fields that print alike share their rows.
        looks = [(known.kind, known.signed, known.base, known.labels) for known in (*self.formats, field)]
        index = looks.index(looks[-1])
        if index == len(self.formats):
            self.formats.append(field)
        return {"key": slot, "format": index}


def _find(class_: EventClass, slots: range, kinds: tuple[int, ...], name: str) -> int:
    fields = class_.fields
    return next((slot for slot in slots if fields[slot].name == name and fields[slot].kind in kinds), NO_SLOT)


def _context(class_: EventClass, kinds: tuple[int, ...], *names: str) -> int:
    slots = (_find(class_, range(class_.payload_start), kinds, name) for name in names)
    return next((slot for slot in slots if slot != NO_SLOT), NO_SLOT)


def _payload(class_: EventClass, fields: dict[str, str]) -> dict[str, int] | None:
    payload = range(class_.payload_start, len(class_.fields))
    slots = {
        slot: _find(class_, payload, _WORDS if slot in _TEXT_SLOTS else _NUMBER, name)
        for slot, name in fields.items()
    }
    return None if NO_SLOT in slots.values() else slots


def _is_probe(class_: EventClass) -> bool:
    """An entry probe has an address. A tracepoint whose name happens to end in _entry has none."""
    return class_.name.endswith("_return") or _payload(class_, {"address": "ip"}) is not None


def _stack(class_: EventClass) -> int:
    slot = _find(class_, range(len(class_.fields)), (ARRAY,), "callchain")
    if slot == NO_SLOT:
        slot = _find(class_, range(len(class_.fields)), (ARRAY,), "perf_callchain")
    return slot if slot != NO_SLOT and class_.fields[slot].members[0].kind == INTEGER else NO_SLOT
