"""The process that records a session's kernel events between `start` and `stop`.

It holds a lock for as long as it lives, so no pid is ever trusted. Each request is one line of JSON on a
socket in the private state folder, and so is its answer.
"""

from __future__ import annotations

import fcntl
import json
import os

from pmutrace.control import home, stored
from pmutrace.control.settings import Run, Tally
from pmutrace.errors import Error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from socket import socket

_ORPHAN_CHECK_SECONDS = 2
_ANSWER_SECONDS = 120


class Dead(Error):
    def __init__(self) -> None:
        super().__init__(
            "the kernel recorder has died; the trace ends there, and later events were not counted"
        )


def _lock_path(token: str) -> str:
    return f"{home.private_path()}/{token}.recorder"


def pid_of(token: str) -> str | None:
    """The recorder's pid, to show to the user, or None if it is dead."""
    words = _lock_words(token)
    return None if words is None else words[0] if words else "unknown"


def records(run: Run) -> bool:
    """Whether the recorder has taken up this very run."""
    return (_lock_words(run.token) or [])[1:] == [str(run.number)]


def _lock_words(token: str) -> list[str] | None:
    """A live recorder keeps its pid and the number of its run in its lock."""
    try:
        with open(_lock_path(token)) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return lock.read().split()
    except FileNotFoundError:
        pass
    return None


def spawn(run: Run) -> list[str]:
    """Start recording in the background. Returns the warnings, once events flow."""
    import socket

    from pmutrace.session import background
    from pmutrace.session.kernel_run import KernelRun

    with socket.socket(socket.AF_UNIX) as listener, open(_lock_path(run.token), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _at_address(run.token, listener.bind)
        listener.listen()
        if (child := os.fork()) == 0:
            try:
                os.setsid()
                if os.fork() == 0:
                    background.detach(listener.fileno(), lock.fileno())
                    os.write(lock.fileno(), b"%d" % os.getpid())
                    _Server(run.token, listener, lock.fileno(), KernelRun).serve()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
    try:
        return replace(run)
    except BaseException:
        clear(run.token)
        raise


def replace(run: Run) -> list[str]:
    """Go on with other settings, in a new trace. If they are refused, the old ones stay."""
    warnings: list[str] = _ask(run.token, {"request": "record", "run": stored.plain(run)})
    return warnings


def snapshot(token: str, output: str) -> None:
    _ask(token, {"request": "snapshot", "output": output})


def stop(token: str) -> Tally:
    try:
        tally: Tally = stored.rebuilt(Tally, _ask(token, {"request": "stop"}))
    except Dead:
        clear(token)
        raise
    clear(token)
    return tally


def clear(token: str) -> None:
    """Remove the recorder's files. One that still lives sees that, finishes its trace and ends."""
    for path in (_lock_path(token), f"{home.private_path()}/{token}.socket"):
        if os.path.lexists(path):
            os.unlink(path)


def _at_address(token: str, action: Callable[[str], None]) -> None:
    # A socket's path holds 107 bytes, which PMUTRACE_HOME may pass.
    folder = os.open(home.private(), os.O_PATH)
    try:
        action(f"/proc/self/fd/{folder}/{token}.socket")
    finally:
        os.close(folder)


def _ask(token: str, request: dict[str, Any]) -> Any:
    import socket

    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_ANSWER_SECONDS)
        try:
            _at_address(token, connection.connect)
            connection.sendall(json.dumps(request).encode() + b"\n")
            line = connection.makefile().readline()
        except TimeoutError:
            raise Error(
                f"the kernel recorder (pid {pid_of(token)}) does not answer; is it stopped?"
            ) from None
        except (FileNotFoundError, ConnectionError):
            raise Dead from None
    if not line:
        raise Dead
    answer = json.loads(line)
    if "error" in answer:
        raise Error(answer["error"])
    return answer["result"]


class _Server:
    def __init__(self, token: str, listener: socket, lock: int, make: Callable[[Run, Any], Any]) -> None:
        self._token, self._listener, self._lock, self._make = token, listener, lock, make
        self._kernel: Any = None
        self._total = Tally()
        self._folder = os.open(home.private_path(), os.O_PATH)
        os.chdir("/")  # Or the folder that `start` ran in could not be unmounted.

    def serve(self) -> None:
        import signal

        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.default_int_handler)
        self._listener.settimeout(_ORPHAN_CHECK_SECONDS)
        try:
            while os.access(f"{self._token}.socket", os.F_OK, dir_fd=self._folder):
                try:
                    connection, _ = self._listener.accept()
                except TimeoutError:
                    pass
                else:
                    self._converse(connection)
                if not self._kernel:
                    return
        finally:
            self._stop()

    def _converse(self, connection: socket) -> None:
        with connection:
            try:
                request = json.loads(connection.makefile().readline())
                answer = {"result": getattr(self, f"_{request.pop('request')}")(**request)}
            except Exception as error:
                answer = {"error": str(error) if isinstance(error, Error | OSError) else repr(error)}
            try:
                connection.sendall(json.dumps(answer).encode() + b"\n")
            except ConnectionError:
                pass  # The command that asked was killed.

    def _record(self, run: dict[str, Any]) -> list[str]:
        old = self._kernel
        new = self._make(stored.rebuilt(Run, run), old)
        try:
            new.start()
        except BaseException:
            new.close()
            raise
        self._kernel = new
        os.pwrite(self._lock, b"%d %d" % (os.getpid(), run["number"]), 0)
        if old:
            self._total = self._total.plus(old.stop())
            old.close()
        warnings: list[str] = new.warnings
        return warnings

    def _snapshot(self, output: str) -> None:
        self._kernel.snapshot(output)

    def _stop(self) -> Any:
        kernel, self._kernel = self._kernel, None
        if kernel:
            self._total = self._total.plus(kernel.stop())
        return stored.plain(self._total)
