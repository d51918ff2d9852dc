"""Record one run of the kernel domain."""

from __future__ import annotations

import contextlib
import mmap
import os
import resource
import time

from pmutrace._native import drain
from pmutrace.control.settings import SO_FAR, Channel, Run, Tally
from pmutrace.control.streams import StreamFiles, StreamMemory, archive
from pmutrace.counting.diagnosis import diagnose_bpf
from pmutrace.errors import Error
from pmutrace.kernel import requirements, selection, version_folder
from pmutrace.kernel.bpf import objects
from pmutrace.kernel.bpf.assembler import Program, TooLong
from pmutrace.kernel.buffers import Buffers, ring_size
from pmutrace.kernel.channel import CompiledChannel, Shared
from pmutrace.kernel.counters import Counters
from pmutrace.kernel.gate import Gate
from pmutrace.kernel.loader import Loader, too_complex
from pmutrace.kernel.scope import Tracker
from pmutrace.kernel.source import BtfTracepoint
from pmutrace.kernel.values import Value
from pmutrace.system import sysfs
from pmutrace.trace import clock, private
from pmutrace.trace.ctf1 import metadata

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace.kernel.event_stacks import EventStacks

_IN_FLIGHT_SECONDS = 1.0  # How long `stop` waits for a program that was preempted in the middle of an event.


def check(channel: Channel) -> None:
    """Raise Error if a rule, a filter or a task context cannot be recorded. Nothing is attached."""
    requirements.check()
    ring_size(channel.buffer_size, 1)
    selection.select(channel, [])


class Recorder:
    """The constructor opens and attaches everything. No file is written before `start`."""

    def __init__(self, run: Run, after: Recorder | None = None, program: str = "") -> None:
        """If `after` is given, `start` takes each CPU's events over from that recorder without a gap."""
        self.warnings: list[str] = []
        self._run = run
        self._targets = selection.ProbeTargets(() if run.scope.from_exec else run.scope.pids or (), program)
        self._began = clock.now()
        self._objects = objects.Objects()
        self._loader = Loader(self._objects)
        self._channels: list[CompiledChannel] = []
        self._files: list[tuple[CompiledChannel, StreamFiles | StreamMemory]] = []
        self._host_ids: mmap.mmap | None = None
        self._stacks: list[EventStacks] = []
        self._running = False
        try:
            self._prepare(after._gate if after else None)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise Error(f"cannot record kernel events: {diagnose_bpf(error)}") from error
            if isinstance(error, TooLong):
                raise too_complex("these kernel events") from None
            raise

    def _prepare(self, after: Gate | None) -> None:
        requirements.check()
        scope, online = self._run.scope, sysfs.online_cpus()
        if offline := set(scope.cpus or ()) - set(online):
            raise Error(f"CPU {min(offline)} is not online; the highest that is, is {online[-1]}")
        # Each event takes two descriptors, and each CPU one for every ring, file and counter.
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        enabled = [channel for channel in self._run.channels if channel.enabled]
        selected = [(channel, selection.select(channel, self.warnings, self._targets)) for channel in enabled]
        self._scope = Tracker(self._objects, scope)
        self._gate: Gate = Gate(self._objects, scope.cpus, after)
        shared = Shared(self._objects, Counters(self._objects, scope.cpus or online), self._scope, self._gate)
        for settings, choices in selected:
            buffers = Buffers(self._objects, settings, scope.cpus)
            stacks = self._open_stacks(settings, buffers)
            channel = CompiledChannel(settings, choices, buffers, shared, stacks)
            self._channels.append(channel)
            for cpu, ring in buffers.rings.items():
                stream = drain.Stream(ring, buffers.sizes[cpu], cpu, self._began)
                stream.watch_loss(*buffers.place_of_loss(cpu))
                if stacks:
                    stream.join_stacks(stacks.recorder.builder, stacks.capturer)
                if settings.overwrite:
                    self._files.append((channel, StreamMemory(settings, cpu, stream, buffers.asked_size)))
                else:
                    self._files.append((channel, StreamFiles(settings, cpu, stream)))
        env = (("scope", "machine" if self._scope.is_machine else "tasks"), ("trace_name", self._run.session))
        self._layouts = {channel: channel.layout(env) for channel in self._channels}
        narrowed = {
            each.spec for layout in self._layouts.values() for each in layout.counters if each.user_only
        }
        self.warnings += [f"the counter {spec!r} counts user space only" for spec in sorted(narrowed)]
        # A tracepoint runs its programs in the order in which they were attached. Those that keep track of
        # the scope must run first.
        for name, code in self._scope.hooks(self._dump_task):
            self._loader.attach("new tasks", BtfTracepoint(name), code)
        self._iterators = {
            channel: self._loader.task_iterator(self._scope.iterator(channel.dump_task))
            for channel in self._channels
        }
        for channel in self._channels:
            self._attach(channel)
        if self._stacks:
            self.host_ids()

    def _open_stacks(self, settings: Channel, buffers: Buffers) -> EventStacks | None:
        if not buffers.has_stacks:
            return None
        from pmutrace.kernel.event_stacks import EventStacks

        self._stacks.append(
            EventStacks(self._objects, self._loader, buffers, self._run.scope, settings.stack_size)
        )
        return self._stacks[-1]

    def host_ids(self) -> mmap.mmap | None:
        """In a pid namespace, the table of each thread's id on the host. It is valid until `close`."""
        from pmutrace.kernel import host_ids

        try:
            self._host_ids = self._host_ids or host_ids.track(self._objects, self._loader)
            return self._host_ids
        except OSError as error:
            raise Error(f"cannot record kernel events: {diagnose_bpf(error)}") from error

    def _attach(self, channel: CompiledChannel) -> None:
        refusals, attached = [], False
        for program in channel.programs():
            try:
                self._loader.attach(program.name, program.hook, program.code)
                attached = True
            except Error as error:
                if not program.optional:
                    raise
                refusals.append(error)
        if refusals and not attached:
            raise refusals[0]
        self.warnings += map(str, refusals)

    def _dump_task(self, p: Program, fields: tuple[Value, ...]) -> None:
        for channel in self._channels:
            channel.dump_task(p, fields)

    def _folder(self, output: str, channel: CompiledChannel) -> str:
        return f"{output}/kernel/{self._run.trace_name(channel.settings)}"

    def _write_trace(self, output: str, channel: CompiledChannel) -> None:
        """Begin a channel's trace. For an overwriting channel, save the events that it holds."""
        folder = self._folder(output, channel)
        try:
            private.make_folder(folder)
            metadata.publish(folder, metadata.render(self._layouts[channel], self._run.clock))
            version_folder.write(folder, self._layouts[channel], self._run.clock)
            for files in (files for owner, files in self._files if owner is channel):
                if isinstance(files, StreamMemory):
                    files.save(folder)
                else:
                    files.begin(folder)
        except OSError as error:
            raise Error(f"cannot write a trace to {folder}: {error.strerror}") from None

    def start(self) -> None:
        for channel in self._channels:
            if not channel.settings.overwrite:
                self._write_trace(self._run.output, channel)
        for stacks in self._stacks:
            stacks.recorder.start()
        self._scope.set_finding_pids(True)
        for iterator in self._iterators.values():
            objects.iterate(iterator)
        self._scope.set_finding_pids(False)
        self._gate.open()
        self._running = True

    def snapshot(self, output: str) -> tuple[str, ...]:
        """Write what the overwriting channels hold. `drain` must not be running."""
        overwriting = [channel for channel in self._channels if channel.settings.overwrite]
        if self._running:
            # Readers need to know which tasks are in scope, and the first state dump may be overwritten.
            for channel in () if self._scope.is_machine else overwriting:
                objects.iterate(self._iterators[channel])
            self.drain(-1)
        notes = []
        for channel in overwriting:
            self._write_trace(output, channel)
            self._write_late_cpus(output, channel)
            notes += self._store_names(output, channel)
        return tuple(SO_FAR + note for note in notes)

    def _store_names(self, output: str, channel: CompiledChannel) -> list[str]:
        """Store the names for the channel's stacks. Returns the notes for the summary."""
        if not channel.stacks:
            return []
        folder, offset = self._folder(output, channel), self._run.clock.offset
        notes = channel.stacks.recorder.store(folder, offset, self._host_ids or b"")
        if gaps := channel.stacks.recorder.gap_counts():
            layout = self._layouts[channel]
            layout = self._layouts[channel] = layout._replace(env=tuple(dict(layout.env + gaps).items()))
            with contextlib.suppress(OSError):  # The summary reports them too.
                metadata.publish(folder, metadata.render(layout, self._run.clock))
        if lost := sum(files.stream.stacks_lost for owner, files in self._files if owner is channel):
            notes.append(f"{lost:,} stacks found no room in a kernel buffer; give it a larger size")
        return notes + channel.stacks.recorder.notes() + channel.stacks.capturer.notes()

    def rotate(self, chunk: str) -> None:
        self.drain(-1)
        for channel in self._channels:
            files = [
                each for owner, each in self._files if owner is channel and isinstance(each, StreamFiles)
            ]
            self._store_names(self._run.output, channel)
            folder, target = (self._folder(top, channel) for top in (self._run.output, chunk))
            archive(folder, files, target, runs_on=not channel.stacks)  # Each chunk has its own names.
            if channel.stacks:
                channel.stacks.recorder.begin_chunk()
        if not self._scope.is_machine:  # Each chunk must say which tasks are in scope.
            self.dump_state()

    def dump_state(self) -> None:
        for iterator in self._iterators.values():
            objects.iterate(iterator)

    def _write_late_cpus(self, output: str, channel: CompiledChannel) -> None:
        """Write a stream for each CPU that came online later. It holds only the count of lost events."""
        for cpu, lost in channel.buffers.lost_without_ring().items():
            files = StreamFiles(channel.settings, cpu, drain.Stream(-1, 0, cpu, self._began))
            try:
                files.begin(self._folder(output, channel))
                files.stream.finish(clock.now(), lost)
            except OSError:  # The summary reports the loss anyway.
                pass
            finally:
                files.close()

    def drain(self, stop_fd: int) -> None:
        """Move events to the trace, without the GIL, until `stop_fd` is readable."""
        streams = tuple(files.stream for _, files in self._files)
        update = self._update_stacks if self._stacks else None
        drain.drain(streams, lambda index: self._files[index][1].renew(), stop_fd, update)

    def _update_stacks(self) -> None:
        for stacks in self._stacks:
            stacks.recorder.update()
            stacks.capturer.update()

    def stop(self) -> Tally:
        self._running = False
        self._gate.close()
        deadline = time.monotonic() + _IN_FLIGHT_SECONDS
        self.drain(-1)
        while not all(files.stream.is_empty() for _, files in self._files) and time.monotonic() < deadline:
            time.sleep(0.001)
            self.drain(-1)
        now = clock.now()
        for channel, files in self._files:
            files.stream.finish(now, channel.buffers.lost(files.cpu))
        notes = []
        for channel in self._channels:
            if not channel.settings.overwrite:
                self._write_late_cpus(self._run.output, channel)
                notes += self._store_names(self._run.output, channel)
        skipped = self._loader.skipped_hits()
        if skipped != 0:
            self._note_skipped_hits("unknown" if skipped is None else skipped)
        return self._tally(skipped).plus(Tally(notes=tuple(notes)))

    def _note_skipped_hits(self, skipped: int | str) -> None:
        for channel, layout in self._layouts.items():
            noted = layout._replace(env=(*layout.env, ("skipped_hits", skipped)))
            try:
                if not channel.settings.overwrite:
                    text = metadata.render(noted, self._run.clock)
                    metadata.publish(self._folder(self._run.output, channel), text)
            except OSError:  # The disk is full or the folder is gone. The summary has the count anyway.
                pass

    def _tally(self, skipped: int | None) -> Tally:
        streams = [files.stream for _, files in self._files]
        overrun = sum(c.buffers.lost(cpu) for c in self._channels for cpu in range(c.buffers.slots))
        notes = []
        late = [each for channel in self._channels for each in channel.buffers.lost_without_ring().items()]
        if unbuffered := sum(lost for _, lost in late):
            cpus = sysfs.format_ranges(tuple(sorted({cpu for cpu, _ in late})))
            notes.append(f"{unbuffered:,} events were on CPU {cpus}, which came online later; record again")
        if full := overrun - unbuffered:
            notes.append(f"{full:,} events found a kernel buffer full; give it a larger size")
        if errors := [stream.error for stream in streams if stream.error]:
            notes.append(f"the trace could not be written to its end: {os.strerror(errors[0])}")
        elif any(stream.dropped for stream in streams):
            notes.append("a stream reached its size limit")
        if skipped is None:
            notes.append("hits that the kernel skipped inside another's are unknown before Linux 6.7")
        elif skipped:
            notes.append(
                f"up to {skipped:,} more were skipped by the kernel, as they came inside another hit"
            )
        written = sum(files.stream.written for _, files in self._files if isinstance(files, StreamFiles))
        return Tally(written, overrun + sum(stream.dropped for stream in streams), tuple(notes))

    def close(self) -> None:
        while self._files:
            self._files.pop()[1].close()
        while self._stacks:
            self._stacks.pop().recorder.close()
        self._objects.close()
