"""Record one channel of sampled events."""

from __future__ import annotations

import contextlib
import mmap
import os
import resource
import select

from pmutrace._native import drain, samples
from pmutrace.control.settings import KERNEL, SO_FAR, Run, Tally
from pmutrace.control.streams import StreamFiles, StreamMemory, archive
from pmutrace.counting import opening
from pmutrace.counting.contexts import identity_of
from pmutrace.errors import Error
from pmutrace.sampling import method, plan
from pmutrace.sampling.rings import Rings
from pmutrace.stacks.recorder import StackRecorder
from pmutrace.system import sysfs
from pmutrace.trace import clock, model, private
from pmutrace.trace.ctf1 import metadata

_MAX_RING = 1 << 30
_SNAPSHOT_SIZE = 8 << 20  # for each CPU, in a channel that sets no size


class Sampler:
    """The constructor opens all events, so that errors come early. No file is written before `start`."""

    def __init__(self, run: Run) -> None:
        [self._channel] = run.channels
        self._run = run
        self.host_ids: mmap.mmap | None = None  # If set, each id is written as the host's id.
        self._folder = f"{run.output}/kernel/{run.trace_name(self._channel)}-samples"
        online = list(sysfs.online_cpus())
        if offline := set(run.scope.cpus or ()) - set(online):
            raise Error(f"CPU {min(offline)} is not online")
        if self._channel.buffer_size > _MAX_RING:
            raise Error("a buffer for samples can hold up to 1 GiB for each CPU")
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        # Before Linux 5.13, new threads inherit an event only if child processes do too. So we filter by pid.
        pids = () if run.scope.descendants else run.scope.pids or ()
        self._plans = [
            plan.Plan(index, rule, self._channel, pids) for index, rule in enumerate(self._channel.rules)
        ]
        names = [each.event_class.name for each in self._plans]
        if twice := [name for name in names if names.count(name) > 1]:
            raise Error(f"two sampled events are called {twice[0]!r}: rename one of them with a name= term")
        cpus = list(run.scope.cpus or online)
        wanted = self._channel.buffer_size or method.ring_size(self._plans, len(cpus))
        size = max(mmap.PAGESIZE, 1 << (wanted - 1).bit_length())
        self._rings = Rings(run.scope, cpus, size)
        self._files: dict[int, StreamFiles | StreamMemory] = {}
        self._method = method.Method()
        try:
            self._stacks = StackRecorder(run.scope)
        except Error:
            self._raise_better_error()
            raise
        try:
            self._method = method.choose(run.scope, self._plans, self._rings, self._stacks)
            self._rings.open(self._plans)
        except BaseException:
            self.close()
            raise
        self.warnings = [warning for each in self._plans for warning in each.warnings]
        self.warnings += [
            f"{name} covers user space alone: sampling in the kernel needs root"
            for name in self._rings.user_only
        ]
        self.find = self._stacks.find  # Names an address. `drain` must not be running.
        self._readings: dict[tuple[int, int], bytes] = {}  # the last counter values, by tid and event id
        self._lost = dict.fromkeys(self._rings.samples, 0)
        # By CPU: the captures from BPF whose samples have not been read yet.
        self._waiting: dict[int, list[bytes]] = {cpu: [] for cpu in self._rings.samples}
        self._throttles = 0
        self._late_cpus: set[int] = set()

    def start(self) -> None:
        if not self._channel.overwrite:
            self._publish(self._folder)
        for cpu in self._rings.samples:
            stream = drain.Stream(-1, 0, cpu, clock.now())
            if self._channel.overwrite:
                size = self._channel.buffer_size or _SNAPSHOT_SIZE
                self._files[cpu] = StreamMemory(self._channel, cpu, stream, size)
            else:
                self._files[cpu] = files = StreamFiles(self._channel, cpu, stream)
                files.begin(self._folder)
        self._stacks.start()
        if not self._run.scope.from_exec:
            self.switch(True)

    def switch(self, is_on: bool) -> None:
        self._rings.switch(opening.ENABLE if is_on else opening.DISABLE)

    def snapshot(self, output: str) -> tuple[str, ...]:
        if not self._channel.overwrite:
            return ()
        self._read_rings()
        folder = f"{output}/kernel/{os.path.basename(self._folder)}"
        self._publish(folder)
        for files in self._files.values():
            if isinstance(files, StreamMemory):
                files.save(folder)
        failures = self._stacks.store(folder, self._run.clock.offset, self.host_ids or b"")
        notes = self._method.notes(sum(self._lost.values())) + self._stacks.notes()
        return (*failures, *(SO_FAR + note for note in notes))

    def rotate(self, chunk: str) -> None:
        self._read_rings()
        self.store_names()
        self._update_metadata()
        files = [each for each in self._files.values() if isinstance(each, StreamFiles)]
        archive(self._folder, files, chunk + self._folder.removeprefix(self._run.output))
        self._stacks.begin_chunk()

    def drain(self, stop_fd: int) -> None:
        with select.epoll() as waiting:
            waiting.register(stop_fd, select.EPOLLIN)
            for ring in self._rings.samples.values():
                for fd in ring.leaders:
                    waiting.register(fd, select.EPOLLIN | select.EPOLLET)
            for fd in self._stacks.descriptors:
                waiting.register(fd, select.EPOLLIN | select.EPOLLET)
            while stop_fd not in dict(waiting.poll(self._method.longest_sleep())):
                self._read_rings()

    def stop(self) -> Tally:
        self.switch(False)
        self._method.stop()
        self._read_rings()
        notes = []
        for cpu, files in self._files.items():
            if (lost := self._rings.lost(cpu)) is None:
                notes.append(f"sampling stopped early on CPU {cpu}: {opening.LOST_PMU}")
            self._lost[cpu] = max(self._lost[cpu], lost or 0)
            files.stream.finish(clock.now(), self._lost[cpu])
        if not self._channel.overwrite:  # Otherwise each snapshot gives these notes.
            notes += self._method.notes(sum(self._lost.values())) + self._stacks.notes()
            notes += self.store_names()
            self._update_metadata()
        streams = [files.stream for files in self._files.values()]
        overrun, dropped = sum(self._lost.values()), sum(stream.dropped for stream in streams)
        if self._late_cpus:
            cpus = self._late_cpu_ranges()
            notes.append(f"no samples were taken on CPU {cpus}, which came online later; record again")
        if overrun:
            notes.append(f"{overrun:,} samples were dropped by the kernel; sample less often, or raise -m")
        if dropped:
            notes.append(f"{dropped:,} samples did not fit in the size limit, or could not be written")
        if not self._rings.knows_loss:
            notes.append("samples that were lost at the very end are unknown before Linux 6.0")
        if self._throttles:
            notes.append(f"the kernel throttled sampling {self._throttles:,} times; sample less often")
        return Tally(sum(stream.written for stream in streams), overrun + dropped, tuple(notes))

    def store_names(self) -> list[str]:
        """Store the names found so far, and return what went wrong. `drain` must not be running."""
        return self._stacks.store(self._folder, self._run.clock.offset, self.host_ids or b"")

    def _publish(self, folder: str) -> None:
        private.make_folder(folder)
        self._write_metadata(folder)

    def _write_metadata(self, folder: str) -> None:
        layout = self._layout()
        layout = layout._replace(env=(*layout.env, *self._limits_env()))
        metadata.publish(folder, metadata.render(layout, self._run.clock))

    def _update_metadata(self) -> None:
        """Write the metadata again, with the limits that the recording has met so far."""
        if self._limits_env() and not self._channel.overwrite:
            with contextlib.suppress(OSError):  # The summary reports them too.
                self._write_metadata(self._folder)

    def _limits_env(self) -> tuple[tuple[str, str | int], ...]:
        """Entries for the trace's `env` about what the samples miss. Reports turn them into notes."""
        counters = {context.field for each in self._plans for context in each.counters}
        found = []
        if user_only := self._rings.user_only - counters:
            found.append(("user_only_samples", ", ".join(sorted(user_only))))
        if self._late_cpus:
            found.append(("unsampled_cpus", self._late_cpu_ranges()))
        return (*found, *self._stacks.gap_counts())

    def _late_cpu_ranges(self) -> str:
        return sysfs.format_ranges(tuple(sorted(self._late_cpus)))

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()
        self._method.close()
        self._rings.close()
        self._stacks.close()

    def _raise_better_error(self) -> None:
        """If the side band was refused, the samples will be too, and their error says what to do about it."""
        try:
            self._rings.open(self._plans)
        finally:
            self._rings.close()

    def _read_rings(self) -> None:
        stacks = self._stacks
        if gone := stacks.update():
            self._readings = {key: value for key, value in self._readings.items() if key[0] not in gone}
        if self._run.scope.cpus is None:
            self._late_cpus |= set(sysfs.online_cpus()) - set(self._rings.samples)
        shared = (
            self._rings.plans,
            stacks.processes.names,
            self._readings,
            stacks.builder,
            self.host_ids or b"",
        )
        for cpu, ring in self._rings.samples.items():
            if not ring.leaders:
                continue
            captures = self._method.capturer, self._rings.outputs[cpu], self._waiting[cpu]
            events, self._lost[cpu], throttles, held = samples.convert(
                ring.memory, cpu, self._lost[cpu], *shared, *captures
            )
            self._throttles += throttles
            done = 0
            while (done := self._files[cpu].stream.feed(events, done)) < len(events):
                self._files[cpu].renew()
            # The kernel reports a loss only with the next sample. If the ring may have been full, ask now.
            was_full = 2 * held >= ring.size
            self._files[cpu].stream.tell_loss((self._rings.lost(cpu) or 0) if was_full else 0)
        self._method.update(gone)

    def _layout(self) -> model.Layout:
        contexts = {context.field: context for each in self._plans for context in each.counters}
        counters = tuple(
            model.Counter(
                field,
                context.source,
                "cpu",
                "perf_event",
                field in self._rings.user_only,
                identity_of(context),
            )
            for field, context in contexts.items()
        )
        shared = plan.fields_of(plan.pieces_of(self._channel.contexts))
        scope = "machine" if self._run.scope.pids is None and not self._run.scope.cgroup else "tasks"
        env = (("scope", scope), ("trace_name", self._run.session))
        events = tuple(each.event_class for each in self._plans)
        return model.Layout(
            KERNEL,
            model.CPU_PACKET_CONTEXT,
            shared,
            events,
            counters,
            env + model.metrics_env(self._channel.metrics),
        )
