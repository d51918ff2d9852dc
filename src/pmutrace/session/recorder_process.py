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
    from collections.abc import Callable
    from socket import socket
    from typing import Any

    from pmutrace.session.kernel_run import KernelRun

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


class RecorderProcess:
    """The kernel domain's recorder, as a session's commands see it. It raises Dead if the process is gone."""

    def __init__(self, run: Run) -> None:
        self.warnings: list[str] = []
        self._run = run

    def start(self) -> None:
        _spawn(self._run.token)
        try:
            self.change(self._run)
        except BaseException:
            self.close()
            raise

    def change(self, run: Run) -> None:
        self.warnings = _ask(run.token, {"request": "record", "run": stored.plain(run)})
        self._run = run

    def troubles(self) -> list[str]:
        words = _lock_words(self._run.token)
        if words is None:
            return ["the kernel recorder is dead, so kernel events are not being recorded"]
        if words[1:] != [str(self._run.number)]:
            return ["a command was cut short, so the kernel does not record by these settings"]
        return []

    def snapshot(self, output: str) -> tuple[str, ...]:
        # A process that version 0.1 started answers with null.
        return tuple(_ask(self._run.token, {"request": "snapshot", "output": output}) or ())

    def rotate(self, chunk: str) -> None:
        _ask(self._run.token, {"request": "rotate", "chunk": chunk})

    def dump_state(self) -> None:
        _ask(self._run.token, {"request": "dump_state"})

    def stop(self) -> Tally:
        tally: Tally = stored.rebuilt(Tally, _ask(self._run.token, {"request": "stop"}))
        return tally

    def close(self) -> None:
        _clear(self._run.token)


def sweep(stored_tokens: set[str]) -> None:
    """End the recorders that no stored session owns."""
    for name in os.listdir(home.private()):
        token, _, kind = name.partition(".")
        if kind == "recorder" and token not in stored_tokens:
            _clear(token)


def _spawn(token: str) -> None:
    import socket

    from pmutrace.session import background
    from pmutrace.session.kernel_run import KernelRun

    with socket.socket(socket.AF_UNIX) as listener, open(_lock_path(token), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _at_address(token, listener.bind)
        listener.listen()
        if (child := os.fork()) == 0:
            try:
                os.setsid()
                if os.fork() == 0:
                    background.detach(listener.fileno(), lock.fileno())
                    os.write(lock.fileno(), b"%d" % os.getpid())
                    _Server(token, listener, lock.fileno(), KernelRun).serve()
            finally:
                os._exit(0)
        os.waitpid(child, 0)


def _clear(token: str) -> None:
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
    def __init__(self, token: str, listener: socket, lock: int, make: Callable[[Run], KernelRun]) -> None:
        self._token, self._listener, self._lock, self._make = token, listener, lock, make
        self._kernel: KernelRun | None = None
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
        settings = stored.rebuilt(Run, run)
        if self._kernel:
            self._kernel.change(settings)
        else:
            kernel = self._make(settings)
            try:
                kernel.start()
            except BaseException:
                kernel.close()
                raise
            self._kernel = kernel
        os.pwrite(self._lock, b"%d %d" % (os.getpid(), settings.number), 0)
        return self._kernel.warnings

    def _snapshot(self, output: str) -> tuple[str, ...]:
        assert self._kernel
        return self._kernel.snapshot(output)

    def _rotate(self, chunk: str) -> None:
        assert self._kernel
        self._kernel.rotate(chunk)

    def _dump_state(self) -> None:
        assert self._kernel
        self._kernel.dump_state()

    def _stop(self) -> Any:
        kernel, self._kernel = self._kernel, None
        return stored.plain(kernel.stop() if kernel else Tally())
