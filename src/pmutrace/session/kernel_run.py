"""A kernel-domain run, drained in the background."""

from __future__ import annotations

import _thread
import os

from pmutrace.control.settings import Channel, Run, Tally

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace.kernel.recorder import Recorder
    from pmutrace.kernel.sampling.sampler import Sampler


def check(channel: Channel) -> None:
    from pmutrace.kernel import recorder

    recorder.check(channel)


def _recorders(run: Run) -> list[Recorder | Sampler]:
    traced, sampled = run.channels, []
    if any(rule.kind == "spec" for channel in run.channels for rule in channel.rules):
        from pmutrace.kernel.sampling.partition import partition

        parts = list(map(partition, run.channels))
        traced = tuple(part.traced for part in parts if part.traced.rules)
        sampled = [part.sampled for part in parts if part.sampled.rules]
    found: list[Recorder | Sampler] = []
    for channel in sampled:
        from pmutrace.kernel.sampling.sampler import Sampler

        found.append(Sampler(run._replace(channels=(channel,))))
    if traced or not sampled:
        from pmutrace.kernel.recorder import Recorder

        found.append(Recorder(run._replace(channels=traced)))
    return found


class KernelRun:
    """Making one opens and loads everything, and writes nothing."""

    def __init__(self, run: Run) -> None:
        self._recorders = _recorders(run)
        self.warnings = [warning for recorder in self._recorders for warning in recorder.warnings]
        self._failures: list[str] = []
        self._draining: list[_thread.LockType] = []

    def start(self) -> None:
        for recorder in self._recorders:
            recorder.start()
        self._resume()

    def snapshot(self, output: str) -> None:
        self._pause()
        try:
            for recorder in self._recorders:
                recorder.snapshot(output)  # type: ignore[union-attr]  # Only `record` has samplers.
        finally:
            self._resume()

    def stop(self) -> Tally:
        self._pause()
        total = Tally(notes=tuple(self._failures))
        for recorder in self._recorders:
            total = total.plus(recorder.stop())
        return total

    def close(self) -> None:
        self._pause()
        for recorder in self._recorders:
            recorder.close()

    def close_in_background(self) -> None:
        """The last close of a tracepoint waits some 100 ms for the kernel, so a child makes that one."""
        self._pause()
        released, release = os.pipe()
        if os.fork() == 0:
            try:
                os.close(release)
                os.closerange(0, 3)
                os.read(released, 1)
            finally:
                os._exit(0)
        self.close()
        os.close(released)
        os.close(release)

    def _resume(self) -> None:
        self._paused, self._pause_end = os.pipe()
        for recorder in self._recorders:
            done = _thread.allocate_lock()
            done.acquire()
            self._draining.append(done)
            _thread.start_new_thread(self._drain, (recorder, done))

    def _drain(self, recorder: Recorder | Sampler, done: _thread.LockType) -> None:
        try:
            recorder.drain(self._paused)
        except Exception as error:
            self._failures.append(f"kernel events stopped being written: {error}")
        finally:
            done.release()

    def _pause(self) -> None:
        if not self._draining:
            return
        os.write(self._pause_end, b"!")
        while self._draining:
            self._draining.pop().acquire()
        os.close(self._paused)
        os.close(self._pause_end)
