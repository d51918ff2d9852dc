"""Compile one channel into its trace's layout and the programs that write it."""

from __future__ import annotations

from collections.abc import Iterator

from pmutrace.control.settings import KERNEL, Channel, Context
from pmutrace.ctf import model
from pmutrace.kernel import contexts, emit, statedump
from pmutrace.kernel.bpf.assembler import Label, Program
from pmutrace.kernel.buffers import Buffers
from pmutrace.kernel.counters import Counters
from pmutrace.kernel.scope import Tracker
from pmutrace.kernel.selection import Choice
from pmutrace.kernel.source import Source
from pmutrace.kernel.values import Value, fields_of


class CompiledChannel:
    def __init__(
        self, settings: Channel, choices: list[Choice], buffers: Buffers, counters: Counters, scope: Tracker
    ) -> None:
        self.settings, self.buffers = settings, buffers
        self._choices, self._counters, self._scope = choices, counters, scope
        self._emitter = emit.Emitter(buffers)
        self._described: dict[str, model.Counter] = {}

    def _contexts(self, own: tuple[Context, ...]) -> tuple[tuple[Value, ...], tuple[int, ...]]:
        """The values of the channel's contexts and then an event's own, with the counters that they read."""
        values: list[Value] = []
        arrays: list[int] = []
        for context in (*self.settings.contexts, *own):
            if context.kind == "counter":
                array, self._described[context.field] = self._counters.open(context)
                values.append(emit.counter(context.field, len(arrays)))
                arrays.append(array)
            else:
                values.append(contexts.task_context(context.source, context.field))
        return tuple(values), tuple(arrays)

    def layout(self, env: tuple[tuple[str, str | int], ...]) -> model.Layout:
        shared = self._contexts(())[0]
        events = [
            model.EventClass(
                id_,
                choice.source.name,
                fields_of(choice.source.values),
                fields_of(self._contexts(choice.contexts)[0][len(shared) :]) if choice.contexts else (),
            )
            for id_, choice in enumerate(self._choices)
        ]
        events.append(model.EventClass(len(events), statedump.NAME, fields_of(statedump.values())))
        counters = tuple(self._described.values())
        return model.Layout(KERNEL, model.CPU_PACKET_CONTEXT, fields_of(shared), tuple(events), counters, env)

    def introduce(self, p: Program, fields: tuple[Value, ...]) -> None:
        values, arrays = self._contexts(())
        self._emitter.enter(p, skip := Label(), even_disabled=True)
        self._emitter.record(p, emit.Event(len(self._choices), values + fields, arrays))
        p.place(skip)

    def programs(self) -> Iterator[tuple[Source, bytes]]:
        for id_, choice in enumerate(self._choices):
            p, skip = emit.begin(), Label()
            self._scope.guard(p, choice.source, skip)
            self._emitter.enter(p, skip)
            values, arrays = self._contexts(choice.contexts)
            self._emitter.record(p, emit.Event(id_, values + choice.source.values, arrays))
            p.place(skip)
            # Any other result would hide the event from everyone else's perf.
            yield choice.source, p.finish(1)
