"""Compile a channel into the programs that write its events."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from pmutrace.control.settings import KERNEL, Channel, Context
from pmutrace.kernel import contexts, emit, features, frame, statedump, switches
from pmutrace.kernel.bpf.assembler import FRAME, Label, Program
from pmutrace.kernel.bpf.objects import Objects
from pmutrace.kernel.buffers import Buffers
from pmutrace.kernel.counters import CounterArray, Counters
from pmutrace.kernel.gate import Gate
from pmutrace.kernel.scope import Tracker
from pmutrace.kernel.selection import Choice
from pmutrace.kernel.source import BtfTracepoint, Hook, Syscall, Tracepoint
from pmutrace.kernel.values import Callstack, Emit, Scalar, Stack, String, Value, Writable, fields_of
from pmutrace.trace import model
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace.kernel.event_stacks import EventStacks
    from pmutrace.kernel.syscall_table import Record


class Compiled(NamedTuple):
    name: str
    hook: Hook
    code: bytes
    optional: bool


class Shared(NamedTuple):
    """What the channels of a run have in common."""

    owner: Objects
    counters: Counters
    scope: Tracker
    gate: Gate


def _user_strings(choice: Choice) -> tuple[String, ...]:
    return tuple(value for value in choice.source.values if isinstance(value, String) and value.flags_fault)


def _with_cheapest_source(choice: Choice, settings: Channel) -> Choice:
    """Record a switch from the tracepoint's arguments, unless a stack or a wait needs perf's record."""
    if choice.source.name != switches.NAME or not isinstance(choice.source.hook, Tracepoint):
        return choice
    wanted = {context.source for context in (*settings.contexts, *choice.contexts)}
    if settings.has_stacks() or wanted & contexts.CALLSTACKS:
        return choice
    return choice._replace(source=switches.from_arguments(choice.source))


class CompiledChannel:
    def __init__(
        self,
        settings: Channel,
        choices: list[Choice],
        buffers: Buffers,
        shared: Shared,
        stacks: EventStacks | None,
    ) -> None:
        self.settings, self.buffers, self.stacks = settings, buffers, stacks
        self._choices = [_with_cheapest_source(choice, settings) for choice in choices]
        self._owner, self._counters, self._scope, gate = shared
        self._emitter = emit.Emitter(buffers, gate)
        self._described: dict[str, model.Counter] = {}
        # Maps the id of a system call's entry to the id of its event for late strings (see late_strings.py).
        late = (id_ for id_, choice in enumerate(choices) if _user_strings(choice))
        self._late_ids = {id_: late_id for late_id, id_ in enumerate(late, len(choices) + 1)}

    def _contexts(self, own: tuple[Context, ...]) -> tuple[tuple[Value, ...], tuple[CounterArray, ...]]:
        """Return the values of the channel's contexts and of an event's `own`, and the counters to read."""
        values: list[Value] = []
        arrays: list[CounterArray] = []
        for context in (*self.settings.contexts, *own):
            if context.kind == "counter":
                array, self._described[context.field] = self._counters.open(context)
                values.append(emit.counter(context.field, len(arrays)))
                arrays.append(array)
            elif context.kind == "wait":
                from pmutrace.kernel import waits

                assert self.stacks
                values.append(waits.cause(context.field, self._owner, self.stacks.capturer.interpreters.fd))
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
        for id_, late_id in self._late_ids.items():
            from pmutrace.kernel.syscalls import late_name

            choice = self._choices[id_]
            fields = fields_of(_user_strings(choice))
            events.append(events[id_]._replace(id=late_id, name=late_name(choice.source), fields=fields))
        counters = tuple(self._described.values())
        env += model.metrics_env(self.settings.metrics)
        return model.Layout(KERNEL, model.CPU_PACKET_CONTEXT, fields_of(shared), tuple(events), counters, env)

    def dump_task(self, p: Program, fields: tuple[Value, ...]) -> None:
        """Generate the code that records a state dump event with these fields."""
        values, arrays = self._contexts(())
        values = tuple(Callstack(each.name, "") if isinstance(each, Callstack) else each for each in values)
        self._emitter.enter(p, skip := Label(), even_disabled=True)
        self._emitter.record(p, emit.Event(len(self._choices), values + fields, arrays))
        p.place(skip)

    def programs(self) -> Iterator[Compiled]:
        syscalls: dict[str, dict[int, Choice]] = {}
        for id_, choice in enumerate(self._choices):
            source = choice.source
            if isinstance(source.hook, Syscall):
                syscalls.setdefault(source.hook.tracepoint, {})[id_] = choice
                continue
            p, done = emit.begin(), Label()
            self._scope.guard(p, source, done)
            self._emitter.enter(p, done)
            with self._capturing(p, source.hook, done) as recorded:
                self._record(p, choice, id_, source.values, recorded, {})
            p.place(done)
            # If the program returned 0, the kernel would hide the event from all other users of perf.
            yield Compiled(source.name, source.hook, p.finish(1), choice.by_glob)
        # Entries come first, since they bring the program for late strings. That program must be attached
        # before the one for exits, so that its event comes before the exit in the trace.
        for tracepoint, choices in sorted(syscalls.items()):
            for name, code in self._syscalls(tracepoint, choices):
                yield Compiled("system calls", BtfTracepoint(name), code, False)

    def _syscalls(self, tracepoint: str, choices: dict[int, Choice]) -> Iterator[tuple[str, bytes]]:
        from pmutrace.kernel.syscall_table import SyscallTable

        table = SyscallTable(self._owner, tracepoint, choices, self._late_ids)
        p, done = emit.begin(), Label()
        self._scope.guard(p, next(iter(choices.values())).source, done)
        table.look_up(p, done)
        record = self._enter_call(p, done, has_stacks=True)
        with self._capturing(p, BtfTracepoint(tracepoint), done) as finished:
            if self._late_ids.keys() & choices.keys():
                from pmutrace.kernel.late_strings import LateStrings

                late = LateStrings(self._owner, table)
                p.store(FRAME, frame.FAULTED, 0, 2)
                table.dispatch(p, record, recorded := Label())
                p.place(recorded)
                late.leave_note(p, finished)
                yield from late.programs(self._enter_call)
            else:
                table.dispatch(p, record, finished)
        p.place(done)
        yield tracepoint, p.finish(0)

    @contextmanager
    def _capturing(self, p: Program, hook: Hook, done: Label) -> Iterator[Label]:
        """Wrap the code that records an event with the code that captures its stack.

        The wrapped code must end at the label that this yields.
        """
        if not self.stacks:
            yield done
            return
        self.stacks.begin(p)
        yield (recorded := Label())
        p.place(recorded)
        self.stacks.capture(p, hook)

    def _enter_call(self, p: Program, skip: Label, has_stacks: bool = False) -> Record:
        self._emitter.enter(p, skip)
        return partial(self._record, ready=self._precompute(p), has_stacks=has_stacks)

    def _precompute(self, p: Program) -> dict[str, Value]:
        """Compute the contexts that have long code once, so that each variant need not repeat it."""
        ready: dict[str, Value] = {}
        # Where each member of a task needs a helper call, every context has long code. Their values can then
        # use the stack space of filters, but only if there is no filter.
        is_all = not features.has_typed_task() and not any(choice.filters for choice in self._choices)
        for value in self._contexts(())[0]:
            is_long = is_all or value.name in contexts.LONG_CODE
            if is_long and isinstance(value, Scalar) and value.type.size <= 4:
                ready[value.name] = emit.precompute(p, value, frame.READY + 4 * len(ready))
        return ready

    def _record(
        self,
        p: Program,
        choice: Choice,
        id_: int | Emit,
        fields: tuple[Writable, ...],
        skip: Label,
        ready: dict[str, Value],
        has_stacks: bool = True,
    ) -> None:
        if choice.filters:
            for string in _user_strings(choice):
                if any(string.name in each.fields for each in choice.filters):
                    string.flag_fault(p)
            self._filter(p, choice, skip)
        values, arrays = self._contexts(choice.contexts)
        values = tuple(ready.get(value.name, value) for value in values)
        if self.stacks and has_stacks:
            # An event may be in scope because of its target alone. The running task then gets no stack.
            guard = partial(self._scope.guard_running_task, source=choice.source)
            values = tuple(
                self.stacks.value(each.name, choice.source.hook, guard) if isinstance(each, Stack) else each
                for each in values
            )
        self._emitter.record(p, emit.Event(id_, values + fields, arrays))

    def _filter(self, p: Program, choice: Choice, skip: Label) -> None:
        def counter(field: str) -> Value | None:
            for context in (*self.settings.contexts, *choice.contexts):
                if context.kind == "counter" and context.field == field:
                    return Scalar(field, model.U64, self._counters.open(context)[0].read)
            return None

        passes = Label()
        for each in choice.filters:
            each.compile(p, choice.source, counter, self._owner.constant, fails := Label())
            p.jump(passes)
            p.place(fails)
        p.jump(skip)
        p.place(passes)
