"""Traces whose every event and count the test chooses."""

import json
import struct

from pmutrace.analysis.timeline import BEGIN, END, LANE, TAG
from pmutrace.trace import model
from pmutrace.trace.clock import Clock
from pmutrace.trace.ctf1 import metadata
from pmutrace.trace.model import S64, U64, Counter, EventClass, Field, Layout, String

from support import pmutrace

CLOCK = Clock("61e44727-24ec-4499-98be-c303849b746e", 0)
FAULTS, CPU_FAULTS = "perf_thread_page_faults", "perf_cpu_page_faults"
BARE_COROUTINE, POOL_JOB = 3, 1  # as in trace/vocabulary.py


def _fields(values):
    fields = []
    for name, value in values.items():
        kinds = {str: String(), float: model.Double(), int: S64}
        if isinstance(value, list):
            fields.append(Field(name, model.Array(model.ADDRESS, len(value))))
        else:
            fields.append(Field(name, U64 if name.startswith("perf_") else kinds[type(value)]))
    return tuple(fields)


def _pack(value):
    if isinstance(value, list):
        return b"".join(map(_pack, value))
    if isinstance(value, str):
        return value.encode() + b"\0"
    return struct.pack("<d", value) if isinstance(value, float) else struct.pack("<Q", value % 2**64)


class Writer:
    """One CTF trace. Each event has a packet of its own, so that a loss has an exact place."""

    def __init__(self, domain, counters, **env):
        self.domain, self.counters, self.env = domain, counters, env
        self.classes, self.streams, self.lost = {}, {}, {}
        self.now = 1000

    def event(self, stream, name, context, /, **payload):
        key = (name, _fields(payload), _fields(context))
        header = struct.pack("<HQ", self.classes.setdefault(key, len(self.classes)), self.now)
        self._packet(stream, header + b"".join(map(_pack, [*context.values(), *payload.values()])))

    def lose(self, count=1, stream=0):
        self.now += 1
        self.lost[stream] = self.lost.get(stream, 0) + count
        self._packet(stream, b"")
        self.now += 1

    def _packet(self, stream, body):
        packets = self.streams.setdefault(stream, [])
        bits = (68 + len(body)) * 8
        context = (self.now, self.now, bits, bits, self.lost.get(stream, 0), len(packets), stream)
        packets.append(struct.pack("<IIQQQQQQQI", model.MAGIC, 0, stream, *context) + body)

    def save(self, folder):
        folder.mkdir(parents=True)
        events = tuple(EventClass(number, *key) for key, number in self.classes.items())
        layout = Layout(
            self.domain, model.CPU_PACKET_CONTEXT, (), events, self.counters, tuple(self.env.items())
        )
        metadata.publish(str(folder), metadata.render(layout, CLOCK))
        for stream, packets in self.streams.items():
            (folder / f"stream_{stream}").write_bytes(b"".join(packets))
        return folder


class Process(Writer):
    """A Python process. `work` makes its current thread count, and takes 10 ns for each count."""

    def __init__(self, pid=100, counters=("page-faults",), **env):
        fields = {f"perf_thread_{spec.replace('-', '_')}": spec for spec in counters}
        described = tuple(Counter(field, spec, "thread", "perf_event") for field, spec in fields.items())
        super().__init__("user", described, vpid=pid, procname="app", **env)
        self.tid, self.counts, self.context, self.is_unread = pid, {}, {}, False
        self.last_id = pid << 32

    def work(self, count):
        self.counts[self.tid] = self.counts.get(self.tid, 0) + count
        self.now += 10 * count

    def emit(self, name, /, **payload):
        """The Nth counter runs N times as fast as the first."""
        count = self.counts.get(self.tid, 0) + 7
        values = {
            c.field: model.UNREAD if self.is_unread else count * n for n, c in enumerate(self.counters, 1)
        }
        self.event(0, name, {"vtid": self.tid, **self.context, **values}, **payload)

    def begin(self, name, **fields):
        self.last_id += 1
        self.emit("span:begin", span_name=name, span_id=self.last_id, tid=self.tid, **fields)
        return self.last_id

    def end(self, span):
        self.emit("span:end", span_name="", span_id=span, tid=self.tid)

    def span(self, name, count, **fields):
        span = self.begin(name, **fields)
        self.work(count)
        self.end(span)

    def python(self, what, function=None):
        self.emit(f"python:{what}", **{"function": function} if function else {}, tid=self.tid)

    def task(self, number):
        self.emit("python:task_switch", task_id=number, task_name="", tid=self.tid)


class Machine(Writer):
    """A kernel. `work` makes a CPU count, and takes 10 ns for each count."""

    def __init__(self, **env):
        super().__init__("kernel", (Counter(CPU_FAULTS, "page-faults", "cpu", "perf_event"),), **env)
        self.counts, self.context = {}, {}

    def work(self, cpu, count):
        self.counts[cpu] = self.counts.get(cpu, 0) + count
        self.now += 10 * count

    def emit(self, cpu, name, /, **payload):
        self.now += 1
        self.event(cpu, name, {**self.context, CPU_FAULTS: self.counts.get(cpu, 0) + 7}, **payload)

    def switch(self, cpu, before, after, state=0):
        out = {"prev_comm": f"t{before}", "prev_tid": before, "prev_state": state}
        self.emit(cpu, "sched_switch", **out, next_comm=f"t{after}", next_tid=after)

    def describe(self, tid, pid):
        self.emit(0, "lttng_statedump_process_state", tid=tid, pid=pid, name=f"t{tid}")


def with_caused_work(reason):
    """Two spans called "request". The `caused` of the first and longer one is inexact for this reason."""
    app = Process()
    if reason == "unlinked":
        app.emit("python:task_switch", task_id=1, task_name="", tid=app.tid, task_kind=BARE_COROUTINE)
        span = app.begin("request")
        app.work(50)
        app.emit("python:task_switch", task_id=0, task_name="", tid=app.tid, task_kind=0)
        app.emit("python:task_switch", task_id=1, task_name="", tid=app.tid, task_kind=BARE_COROUTINE)
        app.end(span)
    else:
        span = app.begin("request")
        app.work(50)
        app.emit("python:spawn", spawned_id=9, tid=app.tid)
        app.tid += 1
        app.emit("python:job_begin", job_id=9, tid=app.tid, job_kind=POOL_JOB, worker="pool")
        app.work(30)
        app.emit("app:progress")
        app.is_unread = reason == "unread"
        if reason != "still-running":
            app.emit("python:job_end", job_id=9, tid=app.tid)
        app.tid, app.is_unread = app.tid - 1, False
        app.end(span)
    app.span("request", 10)
    return app


def by_name(summary):
    return {row.name: row.as_json() for row in summary.rows}


def sums(summary, counter=FAULTS):
    """Calls, total and self for each name."""
    return {
        n: (row["calls"], row["total"][counter], row["self"][counter]) for n, row in by_name(summary).items()
    }


def report(*arguments, **options):
    return json.loads(pmutrace("report", *arguments, "--json", **options).stdout)


def intervals(timeline, table, measure):
    """The lane's name, the tag, the two times and the amount of each interval that has one."""
    columns = [timeline.column(table, word) for word in (LANE, TAG, BEGIN, END)]
    found = zip(*columns, timeline.amounts(table, measure), strict=True)
    return [(timeline.lanes[lane].name, *rest) for lane, *rest in found if rest[-1]]
