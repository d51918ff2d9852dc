"""Wait out one run of `stat`: for its command or processes to end, for a deadline, or for Ctrl-C."""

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
_ECHO_NS = 100 * 10**6
_GRACE_NS = 2 * 10**9


class Watch:
    """While it is entered, signals wait to be asked for. Fork the command first, or it inherits that."""

    def __init__(self, command: Command | None, pids: list[int], tids: list[int]) -> None:
        self._command, self._pids, self._tids = command, pids, tids
        self.status: int | None = None  # The command's, once it is reaped.
        self.signal = 0  # The one that cut the run short.
        self._from_terminal = False
        # Under nohup, a hang-up means nothing.
        self._stops = (
            _STOPS - {_signal.SIGHUP} if _signal.getsignal(_signal.SIGHUP) == _signal.SIG_IGN else _STOPS
        )

    def __enter__(self) -> Watch:
        self._mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, self._stops | {_signal.SIGCHLD})
        return self

    def __exit__(self, *exception: object) -> None:
        self._take_signal(0)  # A Ctrl-C that the command was quicker to act on.
        _signal.pthread_sigmask(_signal.SIG_SETMASK, self._mask)

    def wait(self, deadline: int | None, chores: Sequence[Callable[[], None]], poll: int = _POLL_NS) -> bool:
        """Whether the run is over. False means that the deadline, in monotonic ns, came first."""
        while not self._has_ended():
            left = None if deadline is None else deadline - time.monotonic_ns()
            if left is not None and left <= 0:
                return False
            for chore in chores:
                chore()
            if chores or (not self._command and (self._pids or self._tids)):
                left = min(left or poll, poll)
            if self._take_signal(left):
                self._pass_on()
                break
        return True

    def end_command(self) -> None:
        """End a command that outlasts its run."""
        if self._command and not self._has_ended():
            os.kill(self._command.pid, _signal.SIGTERM)
            self._await_command(_GRACE_NS)

    def _has_ended(self) -> bool:
        if self._command:
            if self.status is None:
                found = os.waitid(os.P_PID, self._command.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                # The pauses of a child that a sampler follows are reported here too.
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
        # If Ctrl-Z outlasts the timeout, CPython returns an info that it never filled in.
        if info is None or info.si_signo not in self._stops:
            return False
        self.signal, self._from_terminal = info.si_signo, info.si_code > 0
        return True

    def _pass_on(self) -> None:
        """A terminal signals the command too, and so may whoever signalled our group. If not, we do."""
        if self._command:
            if not self._from_terminal and not self._await_command(_ECHO_NS):
                os.kill(self._command.pid, self.signal)
            self._await_command(_GRACE_NS)

    def _await_command(self, timeout: int) -> bool:
        deadline = time.monotonic_ns() + timeout
        while not self._has_ended():
            left = deadline - time.monotonic_ns()
            if left <= 0 or self._take_signal(left):
                return False
        return True
