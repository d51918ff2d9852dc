"""One channel of one run, as a traced process writes it."""

from __future__ import annotations

import atexit
import io
import itertools
import os
from _thread import get_native_id

from pmutrace._native import writer
from pmutrace.agent import files, filters, hooks, layout, rules
from pmutrace.control.settings import Channel, Context, Run
from pmutrace.trace import model, vocabulary
from pmutrace.trace.ctf1 import metadata

DEFAULT_RING_SIZE = 4 << 20

_LOST = -1
_HASHED_IDS = 1021  # Processes give an event the same id, in any order, so their streams can be merged.
_MAX_ID = 2**16 - 1
_MAX_NOTES = 20
_TASK_SWITCH = writer.Source("task", "", vocabulary.TASK_SWITCH, ("task_id", "task_name", "tid"), "Qsi")


def update(old: dict[tuple[str, str], OpenChannel], runs: list[Run]) -> dict[tuple[str, str], OpenChannel]:
    wanted = {(run.token, each.name): (run, each) for run in runs for each in run.channels if each.enabled}
    new = {}
    for key, channel in old.items():
        if key in wanted and channel.can_become(wanted[key][1]):
            channel.settings = wanted[key][1]
            new[key] = channel
        else:
            channel.close()
    for key, (run, settings) in wanted.items():
        try:
            new[key] = new.get(key) or OpenChannel(run, settings)
        except OverflowError as error:
            files.leave_note(
                run.output, run.token, f"a program left out the channel {settings.name!r}: {error}"
            )
    hooks.arrange([(channel.settings, channel.note) for channel in new.values()])
    return new


class OpenChannel:
    """It has no folder until its first event."""

    def __init__(self, run: Run, settings: Channel) -> None:
        self.run, self.settings = run, settings
        self._pid = os.getpid()
        self._counters = layout.counters_of(settings)
        self._described: tuple[model.Counter, ...] = ()
        self._spare: tuple[int, object] | None = None
        self._folder = self._header = ""
        self._ids: dict[str, int] = {}
        self._texts: dict[int, str] = {}
        self._published = self._tracepoints_seen = self._reported = 0
        self._next_id = _HASHED_IDS
        self._notes: set[str] = set()
        ring_size = (settings.buffer_size or DEFAULT_RING_SIZE) if settings.overwrite else 0
        limits = (settings.tracefile_size, settings.tracefile_count, settings.max_size)
        self._stream = writer.Stream(len(self._counters), self._open_reader, ring_size, *limits)
        # Importing is safest now: a later event could come from inside an import, or from shutdown.
        if self._counters:
            from pmutrace.counting.contexts import open_thread

            self._open_thread = open_thread
        if settings.overwrite:
            from pmutrace.agent.rings import evict

            self._evict = evict
        atexit.register(self._report_losses)

    def can_become(self, settings: Channel) -> bool:
        """Whether the stream can go on under changed settings. Only the rules may differ."""
        same = self.settings._replace(rules=()) == settings._replace(rules=())
        return same and self._pid == os.getpid() and self._counters == layout.counters_of(settings)

    def close(self) -> None:
        atexit.unregister(self._report_losses)
        self._report_losses()
        self._stream.close()
        self._spare = None

    def note(self, text: str) -> None:
        if text not in self._notes and len(self._notes) < _MAX_NOTES:
            self._notes.add(text)
            files.leave_note(self.run.output, self.run.token, text)

    def bind(self, source: writer.Source, tracepoints: list[writer.Source]) -> writer.Binding | None:
        """Declare a source's event if the channel takes it. Other `tracepoints` are declared with it."""
        selection = self._select(source)
        if selection is None:
            return None
        own_contexts, filter_ = selection
        id_ = self._declare(source, own_contexts)
        if source.kind in ("span", "call"):
            # Whichever counters a span has, a switch must have them too.
            counters = tuple(counter for counter in self._counters if counter not in self.settings.contexts)
            switch_id = self._declare(_TASK_SWITCH, counters)
        if self._published < len(self._texts):
            for other in tracepoints[self._tracepoints_seen :]:
                self._tracepoints_seen += 1
                if selected := self._select(other):
                    self._declare(other, selected[0])
            if not self._publish():
                return self._binding(_LOST, (), filter_)
        if source.kind in ("span", "call"):
            self._stream.set_task_switch(self._binding(switch_id, counters, None))
        return self._binding(id_, own_contexts, filter_)

    def _select(self, source: writer.Source) -> tuple[tuple[Context, ...], object] | None:
        """The event's own contexts and its filter, or None if no rule takes it."""
        if source.kind == "call":
            return ((), None) if hooks.records(self.settings.calls) else None
        selecting = rules.selecting(self.settings, source)
        if not selecting:
            return None
        taken = {context.field for context in self.settings.contexts}
        own = {each.field: each for rule in selecting for each in rule.contexts if each.field not in taken}
        # A span's end goes wherever its beginning went.
        if source.name == vocabulary.SPAN_END or not all(rule.filter for rule in selecting):
            return tuple(own.values()), None
        trees = [filters.resolve(rule.filter, source.fields, self._counters) for rule in selecting]
        usable = [tree for tree in trees if tree]
        return (tuple(own.values()), filters.either(usable)) if usable else None

    def _binding(self, id_: int, own_contexts: tuple[Context, ...], filter_: object) -> writer.Binding:
        contexts = self.settings.contexts + own_contexts
        recipes = tuple(layout.column(context, self._counters).recipe for context in contexts)
        return writer.Binding(self._stream, id_, recipes, filter_)

    def _declare(self, source: writer.Source, own_contexts: tuple[Context, ...]) -> int:
        fields = layout.payload_fields(source.fields, source.codes)
        event = model.EventClass(0, source.name, fields, layout.context_fields(own_contexts, self._counters))
        key = metadata.render_event(event)
        if key not in self._ids:
            id_ = files.digest(key.encode(), _HASHED_IDS)
            if id_ in self._texts:
                id_, self._next_id = self._next_id, self._next_id + 1
            if id_ > _MAX_ID:
                self.note(f"events were dropped, as a program has more than {_MAX_ID - _HASHED_IDS} kinds")
                return _LOST
            self._texts[id_] = metadata.render_event(event._replace(id=id_))
            self._ids[key] = id_
        return self._ids[key]

    def _publish(self) -> bool:
        ring = self.settings.overwrite
        try:
            self._folder = self._folder or self._make_folder()
            stem = files.RING_STEM if ring else f"{self.settings.name}_"
            state = files.state_name(self.run.token)
            self._stream.open(os.fsencode(f"{self._folder}/{state}"), os.fsencode(f"{self._folder}/{stem}"))
            self._header = self._header or self._render_header()
            text = self._header + "".join(self._texts.values())
            files.replace(f"{self._folder}/{files.RING_METADATA if ring else files.METADATA}", text)
        except OSError as error:
            self.note(f"events were dropped, as a program could not write its trace: {error.strerror}")
            return False
        self._published = len(self._texts)
        return True

    def _make_folder(self) -> str:
        parent = files.own_folder(self.run.output)
        if self.settings.overwrite:
            self._evict(parent, self.run.trace_name(self.settings), self.run.token)
        name = f"{'.' * self.settings.overwrite}{self.run.trace_name(self.settings)}-{self._pid}"
        # A pid comes again after exec, or in another namespace.
        for number in itertools.count():
            try:
                os.mkdir(f"{parent}/{name}-{number}")
                break
            except FileExistsError:
                continue
        return f"{parent}/{name}-{number}"

    def _render_header(self) -> str:
        if self._counters:
            self._spare = (get_native_id(), self._open_reader())
        with io.FileIO("/proc/self/comm") as file:
            procname = file.read().rstrip(b"\n").decode(errors="backslashreplace")
        env = (("trace_name", self.run.session), ("procname", procname), ("vpid", self._pid))
        context = layout.context_fields(self.settings.contexts, self._counters)
        trace = model.Layout("user", model.PACKET_CONTEXT, context, (), self._described, env)
        return metadata.render(trace, self.run.clock)

    def _open_reader(self) -> object:
        """Open the calling thread's counters, unless it has just done so to describe them."""
        if (spare := self._spare) and spare[0] == get_native_id():
            self._spare = None
            return spare[1]
        try:
            reader, self._described = self._open_thread(self._counters)
        except (ImportError, NameError):
            # Shutdown has taken imports and builtins away. The events are still worth having.
            source = "not-counted: the interpreter was shutting down"
            self._described = tuple(
                model.Counter(each.field, each.source, "thread", source) for each in self._counters
            )
            self.note(f"counters are missing from some events ({source})")
            return None
        for counter, value in zip(self._described, reader.read(), strict=True):
            if value is None:
                self.note(f"{counter.field} is missing from some events ({counter.source})")
        return reader

    def _report_losses(self) -> None:
        if self._stream.unreported > self._reported:
            files.leave_lost_count(self.run.output, self.run.token, self._stream.unreported - self._reported)
            self._reported = self._stream.unreported
