"""Wait for the end of one run of `stat`: its command or processes end, a deadline passes, or Ctrl-C comes."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import time

from pmutrace.counting import targets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from pmutrace.system.launch import Command

_STOPS = {_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP}
_POLL_NS = 50 * 10**6
_GROUP_SIGNAL_NS = 100 * 10**6  # How long to wait for a command that may have got our signal too.
_GRACE_NS = 2 * 10**9


class Watch:
    """Blocks the stop signals while it is entered, and takes them in `wait`.

    Fork the command before entering, or the command inherits the blocked signals.
    """

    def __init__(self, command: Command | None, pids: list[int], tids: list[int]) -> None:
        self._command, self._pids, self._tids = command, pids, tids
        self.status: int | None = None  # The command's, once it is reaped.
        self.signal = 0  # The signal that ended the run early, or 0.
        self._from_terminal = False
        # Under nohup, SIGHUP must not end the run.
        self._stops = (
            _STOPS - {_signal.SIGHUP} if _signal.getsignal(_signal.SIGHUP) == _signal.SIG_IGN else _STOPS
        )

    def __enter__(self) -> Watch:
        self._mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, self._stops | {_signal.SIGCHLD})
        return self

    def __exit__(self, *exception: object) -> None:
        self._take_signal(0)  # Take a pending Ctrl-C, if the command ended on it before we saw it.
        _signal.pthread_sigmask(_signal.SIG_SETMASK, self._mask)

    def wait(
        self, deadline: int | None, callbacks: Sequence[Callable[[], None]], poll: int = _POLL_NS
    ) -> bool:
        """Return True when the run is over, or False if `deadline` (monotonic ns) comes first.

        Meanwhile, call each of `callbacks` every `poll` ns.
        """
        while not self._has_ended():
            left = None if deadline is None else deadline - time.monotonic_ns()
            if left is not None and left <= 0:
                return False
            for callback in callbacks:
                callback()
            if callbacks or (not self._command and (self._pids or self._tids)):
                left = min(left or poll, poll)
            if self._take_signal(left):
                self._pass_on()
                break
        return True

    def end_command(self) -> None:
        """End the command if it is still running."""
        if self._command and not self._has_ended():
            os.kill(self._command.pid, _signal.SIGTERM)
            self._await_command(_GRACE_NS)

    def _has_ended(self) -> bool:
        if self._command:
            if self.status is None:
                found = os.waitid(os.P_PID, self._command.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                # waitid also reports the ptrace stops of a child that a sampler is attached to.
                if found and found.si_code != os.CLD_TRAPPED:
                    self.status = self._command.wait()
            return self.status is not None
        if not (self._pids or self._tids):
            return False
        alive = any(map(targets.is_alive, self._pids + self._tids))
        return not (alive or any(map(targets.live_threads, self._pids)))

    def _take_signal(self, timeout: int | None) -> bool:
        wanted = self._stops | {_signal.SIGCHLD}
        info = _signal.sigwaitinfo(wanted) if timeout is None else _signal.sigtimedwait(wanted, timeout / 1e9)
        # If Ctrl-Z stops us for longer than the timeout, CPython returns an uninitialized info.
        if info is None or info.si_signo not in self._stops:
            return False
        self.signal, self._from_terminal = info.si_signo, info.si_code > 0
        return True

    def _pass_on(self) -> None:
        """Forward the signal to the command, unless it got its own.

        A terminal signals the command too. So does anyone who signals our process group.
        """
        if self._command:
            if not self._from_terminal and not self._await_command(_GROUP_SIGNAL_NS):
                os.kill(self._command.pid, self.signal)
            self._await_command(_GRACE_NS)

    def _await_command(self, timeout: int) -> bool:
        deadline = time.monotonic_ns() + timeout
        while not self._has_ended():
            left = deadline - time.monotonic_ns()
            if left <= 0 or self._take_signal(left):
                return False
        return True
