"""The main loop of the process that records a session's kernel events.

recorder_process.py starts this process, and sends it requests.
"""

from __future__ import annotations

import json
import os
import signal
from socket import socket

from pmutrace.control import home, stored
from pmutrace.control.settings import Run, Tally
from pmutrace.errors import Error
from pmutrace.session.kernel_run import KernelRun

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ORPHAN_CHECK_SECONDS = 2


class Server:
    """Answers each request with the method of the same name: `_record` for "record", and so on."""

    def __init__(self, token: str, listener: socket, lock: int) -> None:
        self._token, self._listener, self._lock = token, listener, lock
        self._kernel: KernelRun | None = None
        self._folder = os.open(home.private_path(), os.O_PATH)
        os.chdir("/")  # A process keeps its working folder from being unmounted.

    def serve(self) -> None:
        """Answer requests until the run stops, or until the socket's file is removed."""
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
                    self._answer(connection)
                if not self._kernel:
                    return
        finally:
            self._stop()

    def _answer(self, connection: socket) -> None:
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
        settings = stored.from_json(Run, run)
        if self._kernel:
            self._kernel.change(settings)
        else:
            kernel = KernelRun(settings)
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
        return stored.to_json(kernel.stop() if kernel else Tally())
