"""Record a run of the kernel domain, with threads that move its events to the trace."""

from __future__ import annotations

import _thread
import os

from pmutrace.control import contexts
from pmutrace.control.settings import KERNEL, Channel, Context, Rule, Run, Tally
from pmutrace.errors import Error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pmutrace.control.recorder import BufferedRecorder
    from pmutrace.kernel.recorder import Recorder
    from pmutrace.sampling.sampler import Sampler

_SIDES = ("syscall_entry_", "syscall_exit_", "syscalls:")


def check(channel: Channel) -> None:
    """Raise Error if the kernel could not record this channel."""
    if any(rule.kind == "spec" for rule in channel.rules):
        from pmutrace.sampling.plan import Plan
        from pmutrace.session.partition import partition

        channel, sampled, _ = partition(channel)
        for rule in sampled.rules:
            Plan(0, rule, sampled)
        if not channel.rules:
            return
    from pmutrace.kernel import recorder

    recorder.check(_for_recorder(channel))


def try_counters(contexts: tuple[Context, ...]) -> None:
    """Open all the counters at once and close them.

    Each may fit the PMU alone, and yet not with the others.
    """
    from pmutrace.counting.contexts import open_cpu
    from pmutrace.system import sysfs

    fds: list[int] = []
    try:
        for context in {each.source: each for each in contexts if each.kind == "counter"}.values():
            fds += open_cpu(context, sysfs.online_cpus())[0].values()
    finally:
        for fd in fds:
            os.close(fd)


def selected(channel: Channel, rule: Rule) -> set[str]:
    """The names of the events that a rule would record in a channel."""
    from pmutrace.kernel import selection

    try:
        alone = _for_recorder(channel._replace(rules=(rule._replace(enabled=True),)))
        return {choice.source.name for choice in selection.select(alone, [])}
    except Error:
        return set()


def _for_recorder(channel: Channel) -> Channel:
    """Rewrite a channel's rules for the BPF recorder.

    It takes a system call's entry or exit alone, such as syscall_entry_openat, as a tracepoint. It needs no
    rule for the state dump.
    """
    rules = (
        rule._replace(kind="tracepoint") if rule.kind == "syscall" and rule.name.startswith(_SIDES) else rule
        for rule in channel.rules
        if rule.kind != "statedump"
    )
    return channel._replace(rules=tuple(rules))


def _with_ids(channel: Channel) -> Channel:
    """Add the pid and tid to a channel with stacks. An address can be named only if its process is known."""
    ids = [contexts.parse(name, KERNEL) for name in ("pid", "tid") if channel.has_stacks()]
    return channel._replace(contexts=tuple(dict.fromkeys((*channel.contexts, *ids))))


def _recorders(
    run: Run, after: Recorder | None, program: str, warnings: list[str]
) -> tuple[list[Sampler], Recorder | None]:
    """Make a sampler for each channel with sampled events, and one BPF recorder for all other events."""
    traced, sampled = tuple(map(_for_recorder, run.channels)), []
    if any(rule.kind == "spec" for channel in run.channels for rule in channel.rules):
        from pmutrace.session.partition import partition

        parts = list(map(partition, run.channels))
        traced = tuple(part.traced for part in parts if part.traced.rules)
        sampled = [part.sampled for part in parts if part.sampled.rules]
        warnings += [warning for part in parts for warning in part.warnings]
    if program and any(channel.has_stacks() for channel in run.channels):
        from pmutrace.kernel.capture.warming import warm

        warm(program)
    samplers = []
    for channel in sampled:
        from pmutrace.sampling.sampler import Sampler

        samplers.append(Sampler(run._replace(channels=(channel,))))
    if sampled and not traced:
        return samplers, None
    from pmutrace.kernel.recorder import Recorder

    if any(channel.has_stacks() for channel in sampled):
        warnings.append(
            "the kernel drops, and does not count, a sample with a stack that interrupts another event"
        )
    traced = tuple(map(_with_ids, traced))
    tracer = Recorder(run._replace(channels=traced), after, program)
    try:
        host_ids = tracer.host_ids() if samplers else None
    except BaseException:
        tracer.close()
        raise
    for sampler in samplers:
        sampler.host_ids = host_ids
    return samplers, tracer


class KernelRun:
    """The kernel domain's recorder, in this process.

    Creating it opens the counters and loads the BPF programs.
    """

    def __init__(self, run: Run, program: str = "") -> None:
        """`program` is the path of the command that the run follows, if there is one."""
        self._current = _Sources(run, None, program)
        self._earlier = Tally()
        self.warnings = self._current.warnings

    def start(self) -> None:
        self._current.start()

    def change(self, run: Run) -> None:
        """Load new BPF programs, which write a new trace.

        Each event goes to exactly one of the two traces.
        """
        old, new = self._current, _Sources(run, self._current)
        try:
            old.set_sampling(False)
            new.start()
        except BaseException:
            new.close()
            old.set_sampling(True)
            raise
        self._current, self.warnings = new, new.warnings
        self._earlier = self._earlier.plus(old.stop())
        old.close()

    def problems(self) -> list[str]:
        return list(self._current.failures)

    def snapshot(self, output: str) -> tuple[str, ...]:
        return self._current.snapshot(output)

    def rotate(self, chunk: str) -> None:
        self._current.while_paused(lambda recorder: recorder.rotate(chunk))

    def dump_state(self) -> None:
        self._current.dump_state()

    def stop(self) -> Tally:
        return self._earlier.plus(self._current.stop())

    def close(self) -> None:
        """Free the kernel's resources, without waiting for the kernel.

        The last close of a tracepoint blocks for about 100 ms. So a forked child keeps copies of the
        descriptors, and exits after we have closed ours.
        """
        self._current.pause()
        released, release = os.pipe()
        if os.fork() == 0:
            try:
                os.close(release)
                os.closerange(0, 3)
                os.read(released, 1)
            finally:
                os._exit(0)
        self._current.close()
        os.close(released)
        os.close(release)


class _Sources:
    """The samplers and the BPF recorder for one set of settings, each drained by a thread."""

    def __init__(self, run: Run, after: _Sources | None, program: str = "") -> None:
        self.warnings: list[str] = []
        self.failures: list[str] = []
        self._tracer: Recorder | None
        self._samplers, self._tracer = _recorders(
            run, after._tracer if after else None, program, self.warnings
        )
        self._recorders: list[BufferedRecorder] = [*self._samplers]
        if self._tracer:
            self._recorders.append(self._tracer)
        self.warnings += [warning for recorder in self._recorders for warning in recorder.warnings]
        self._draining: list[_thread.LockType] = []

    def start(self) -> None:
        for recorder in self._recorders:
            recorder.start()
        self._resume()

    def set_sampling(self, is_on: bool) -> None:
        """Turn the samplers on or off.

        If the old and the new ones ran together, that time would count twice.
        """
        for sampler in self._samplers:
            sampler.switch(is_on)

    def snapshot(self, output: str) -> tuple[str, ...]:
        self.pause()
        try:
            return tuple(dict.fromkeys(note for each in self._recorders for note in each.snapshot(output)))
        finally:
            self._resume()

    def while_paused(self, action: Callable[[BufferedRecorder], None]) -> None:
        """Call `action` on each recorder, while no thread drains it."""
        self.pause()
        try:
            for recorder in self._recorders:
                action(recorder)
        finally:
            self._resume()

    def dump_state(self) -> None:
        if self._tracer:
            self._tracer.dump_state()

    def stop(self) -> Tally:
        self.pause()
        total = Tally(notes=tuple(self.failures))
        for recorder in self._recorders:
            total = total.plus(recorder.stop())
        return total

    def close(self) -> None:
        self.pause()
        for recorder in self._recorders:
            recorder.close()

    def _resume(self) -> None:
        self._paused, self._pause_end = os.pipe()
        for recorder in self._recorders:
            done = _thread.allocate_lock()
            done.acquire()
            self._draining.append(done)
            _thread.start_new_thread(self._drain, (recorder, done))

    def _drain(self, recorder: BufferedRecorder, done: _thread.LockType) -> None:
        try:
            recorder.drain(self._paused)
        except Exception as error:
            self.failures.append(f"kernel events stopped being written: {error}")
        finally:
            done.release()

    def pause(self) -> None:
        if not self._draining:
            return
        os.write(self._pause_end, b"!")
        while self._draining:
            self._draining.pop().acquire()
        os.close(self._paused)
        os.close(self._pause_end)
