"""Wait for a recording's end: the command's exit, the watched processes' exit, or a signal."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import time

_ENDING = {_signal.SIGINT, _signal.SIGTERM, _signal.SIGQUIT}
if _signal.getsignal(_signal.SIGHUP) != _signal.SIG_IGN:  # nohup ignores SIGHUP, and we keep it so.
    _ENDING.add(_signal.SIGHUP)
_AWAITED = _ENDING | {_signal.SIGCHLD}
_SI_KERNEL = 0x80
_THREADS = 17  # The index of num_threads in /proc/PID/stat, where the state has index 0.
_GRACE_SECONDS = 0.5
_POLL_SECONDS = 0.1


def hold_signals() -> None:
    """Block the signals that we wait for, in this thread and in the threads that it starts."""
    _signal.pthread_sigmask(_signal.SIG_BLOCK, _AWAITED)


def until_exit(pid: int) -> None:
    """Wait until a child exits, without reaping it.

    A signal that asks us to end is forwarded to the child.
    """
    to_forward = 0
    while not _has_exited(pid):
        caught = _signal.sigtimedwait(_AWAITED, _GRACE_SECONDS if to_forward else 3600)
        if caught is None and to_forward:
            os.kill(pid, to_forward)
            to_forward = 0
        elif caught and caught.si_signo in _ENDING and caught.si_code != _SI_KERNEL:
            # A signal from the terminal reaches the command too, so it is not forwarded. A signal from a
            # process may also have reached it, through the process group. A second one could interrupt the
            # command's clean-up, so wait a moment before forwarding.
            to_forward = caught.si_signo


def _has_exited(pid: int) -> bool:
    """Whether a child has exited. waitid also reports a child that a sampler has paused with ptrace."""
    found = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    return found is not None and found.si_code != os.CLD_TRAPPED


def for_a_while(seconds: float, child: int | None) -> None:
    """Sleep, but return early if the child exits or a signal asks us to end. That signal stays pending."""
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
    """Whether a process runs. If only its main thread has exited, it shows as a zombie but still runs."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b") ")[2].split()
    except OSError:
        return False
    return fields[0] != b"Z" or int(fields[_THREADS]) > 1
