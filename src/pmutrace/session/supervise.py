"""Wait for a recording's end: the command's exit, the watched processes' exit, or a signal."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import time

_ENDING = {_signal.SIGINT, _signal.SIGTERM, _signal.SIGQUIT}
if _signal.getsignal(_signal.SIGHUP) != _signal.SIG_IGN:  # as it is under nohup
    _ENDING.add(_signal.SIGHUP)
_AWAITED = _ENDING | {_signal.SIGCHLD}
_SI_KERNEL = 0x80
_THREADS = 17  # in /proc/PID/stat, counted from the state
_GRACE_SECONDS = 0.5
_POLL_SECONDS = 0.1


def hold_signals() -> None:
    """From here on no signal interrupts this process, or the threads that it starts."""
    _signal.pthread_sigmask(_signal.SIG_BLOCK, _AWAITED)


def until_exit(pid: int) -> None:
    """Wait for a child without reaping it. A signal that was meant to end us is passed on to it."""
    owed = 0
    while not _has_exited(pid):
        caught = _signal.sigtimedwait(_AWAITED, _GRACE_SECONDS if owed else 3600)
        if caught is None and owed:
            os.kill(pid, owed)
            owed = 0
        elif caught and caught.si_signo in _ENDING and caught.si_code != _SI_KERNEL:
            # The terminal signals the command too. A process may have, through the process group:
            # a second Ctrl-C would cut the command's own clean-up short, so it gets time to end first.
            owed = caught.si_signo


def _has_exited(pid: int) -> bool:
    """The pauses of a child that a sampler follows are reported here too."""
    found = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    return found is not None and found.si_code != os.CLD_TRAPPED


def for_a_while(seconds: float, child: int | None) -> None:
    """Wait, unless the child ends first. A signal that ends us also cuts it short, and stays pending."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0 and not _ENDING & _signal.sigpending():
        if child and os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            return
        time.sleep(min(left, _POLL_SECONDS))


def until_signal(pids: tuple[int, ...] | None) -> None:
    """Wait for Ctrl-C, or until the last of `pids` has ended."""
    while pids is None or any(map(is_running, pids)):
        if _signal.sigtimedwait(_ENDING, _POLL_SECONDS):
            return


def is_running(pid: int) -> bool:
    """A main thread that has exited is a zombie, while the other threads may go on."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b") ")[2].split()
    except OSError:
        return False
    return fields[0] != b"Z" or int(fields[_THREADS]) > 1
