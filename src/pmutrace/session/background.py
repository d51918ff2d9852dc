"""Support for processes that run in the background, beside or after the command that forked them."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def detach(*kept: int) -> None:
    """Close every descriptor except those in `kept`, and point the standard streams at /dev/null.

    Otherwise a shell or a test that reads the parent's output would wait for this process too.
    """
    null = os.open(os.devnull, os.O_RDWR)
    for fd in {0, 1, 2} - set(kept):
        os.dup2(null, fd)
    low = 3
    for fd in (*sorted(fd for fd in kept if fd >= low), _descriptor_bound()):
        os.closerange(low, fd)
        low = fd + 1


def _descriptor_bound() -> int:
    """A number that is higher than every open descriptor.

    It should be small. Where Python or the kernel lacks close_range, `os.closerange` makes a system call for
    each number.
    """
    try:
        return max(map(int, os.listdir("/proc/self/fd"))) + 1
    except OSError:
        return os.sysconf("SC_OPEN_MAX")


class Watchdog:
    """A process that runs `cleanup` if its parent dies. `cancel()` stops it."""

    def __init__(self, cleanup: Callable[[], object]) -> None:
        # The child's read returns when the write end closes, which happens when the parent dies.
        read_end, self._write_end = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                os.setsid()
                detach(read_end)
                os.read(read_end, 1)
                cleanup()
            finally:
                os._exit(0)
        os.close(read_end)

    def cancel(self) -> None:
        try:
            os.kill(self._pid, _signal.SIGKILL)
            os.waitpid(self._pid, 0)
        except (ProcessLookupError, ChildProcessError):
            pass  # SIGCHLD is ignored, so the kernel reaps it.
        os.close(self._write_end)
