"""Start and control the process that records a session's kernel events between `start` and `stop`.

The process holds a lock for as long as it lives. The lock shows whether it is alive, which a pid cannot do,
since pids are reused. Each request, and each answer, is one line of JSON on a socket in the state folder.
"""

from __future__ import annotations

import fcntl
import os

from pmutrace.control import home, stored
from pmutrace.control.settings import Run, Tally
from pmutrace.errors import Error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_ANSWER_SECONDS = 120


class RecorderDied(Error):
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
    """The recorder's pid and the number of its run, from its lock file. None if the recorder is dead."""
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
    """The client of a session's kernel recorder. It raises RecorderDied if the process is gone."""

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
        self.warnings = _ask(run.token, {"request": "record", "run": stored.to_json(run)})
        self._run = run

    def problems(self) -> list[str]:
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
        tally: Tally = stored.from_json(Tally, _ask(self._run.token, {"request": "stop"}))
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
    from pmutrace.session.recorder_server import Server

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
                    Server(token, listener, lock.fileno()).serve()
            finally:
                os._exit(0)
        os.waitpid(child, 0)


def _clear(token: str) -> None:
    """Remove the recorder's files. If the recorder still runs, it notices, finishes its trace and exits."""
    for path in (_lock_path(token), f"{home.private_path()}/{token}.socket"):
        if os.path.lexists(path):
            os.unlink(path)


def _at_address(token: str, action: Callable[[str], None]) -> None:
    """Call `action` with the path of the recorder's socket."""
    # A socket's path is limited to 107 bytes, and PMUTRACE_HOME may be longer than that.
    folder = os.open(home.private(), os.O_PATH)
    try:
        action(f"/proc/self/fd/{folder}/{token}.socket")
    finally:
        os.close(folder)


def _ask(token: str, request: dict[str, Any]) -> Any:
    """Send a request to the recorder, and return its result."""
    import json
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
            raise RecorderDied from None
    if not line:
        raise RecorderDied
    answer = json.loads(line)
    if "error" in answer:
        raise Error(answer["error"])
    return answer["result"]
