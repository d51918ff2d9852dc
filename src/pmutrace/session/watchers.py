"""Background processes that run triggers and rotation schedules.

Each holds a lock for as long as it lives.
"""

from __future__ import annotations

import fcntl
import os
import signal
from collections.abc import Callable

from pmutrace.control import home, ledger
from pmutrace.errors import Error
from pmutrace.session import background

_READY = b"\0"


class Watcher:
    """What the background process uses to talk to the commands."""

    def __init__(self, lock: int, pipe: int) -> None:
        self._lock, self._pipe = lock, pipe
        self.is_ready = False

    def report_ready(self) -> None:
        """Let `spawn` return."""
        os.write(self._pipe, _READY)
        os.close(self._pipe)
        self.is_ready = True

    def is_wanted(self) -> bool:
        """False once `dismiss` has removed the lock file."""
        return os.fstat(self._lock).st_nlink > 0


def _path(name: str) -> str:
    return f"{home.private_path()}/{name}.watcher"


def is_alive(name: str) -> bool:
    return ledger.is_locked(_path(name))


def dismiss(name: str) -> None:
    """Ask a watcher to end.

    It does so at its next check, and a new one of the same name may start at once.
    """
    if os.path.lexists(_path(name)):
        os.unlink(_path(name))


def spawn(name: str, watch: Callable[[Watcher], None]) -> None:
    """Run `watch` in a background process.

    If it fails before it reports that it is ready, raise its error here.
    """
    dismiss(name)
    answer, pipe = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.setsid()
            if os.fork() == 0:
                _run_watcher(_path(name), pipe, watch)
        finally:
            os._exit(0)
    os.close(pipe)
    with open(answer, "rb", buffering=0) as file:
        text = file.read(1 << 16)
    os.waitpid(child, 0)
    if text != _READY:
        dismiss(name)
        raise Error(text.decode(errors="replace") or "the process that was to watch has died")


def _run_watcher(path: str, pipe: int, watch: Callable[[Watcher], None]) -> None:
    background.detach(pipe)
    if chosen := home.chosen():
        os.environ["PMUTRACE_HOME"] = chosen
    os.chdir("/")  # A process keeps its working folder from being unmounted.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    watcher = Watcher(lock := os.open(path, os.O_RDWR | os.O_CREAT, 0o600), pipe)
    fcntl.flock(lock, fcntl.LOCK_EX)
    os.write(lock, b"%d" % os.getpid())
    try:
        watch(watcher)
    except Exception as error:
        if not watcher.is_ready:
            os.write(pipe, (str(error) if isinstance(error, Error | OSError) else repr(error)).encode())
