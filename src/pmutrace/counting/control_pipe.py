"""Obey the commands that another process sends to `stat --control`."""

from __future__ import annotations

import os
import re
import select
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from pmutrace.errors import Error

_ACK = b"ack\n\0"  # perf sends the NUL too, and programs read all five bytes.
_LONGEST_COMMAND = 4096


class ControlPipe:
    """`text` is fd:CONTROL[,ACK] or fifo:CONTROL[,ACK]."""

    def __init__(self, text: str) -> None:
        kind, _, rest = text.strip().partition(":")
        names = rest.split(",")
        if kind not in ("fd", "fifo") or len(names) > 2 or not all(names):
            raise Error(f"--control takes fd:CONTROL[,ACK] or fifo:CONTROL[,ACK], not {text!r}")
        self._control, *self._acks = map(_descriptor if kind == "fd" else _fifo, names)

    @contextmanager
    def listening(self, switch: Callable[[bool], None]) -> Iterator[None]:
        """Call `switch` from a thread, with True for each enable and False for each disable."""
        stop, stopper = os.pipe()
        thread = threading.Thread(target=self._listen, args=(stop, switch))
        thread.start()
        try:
            yield
        finally:
            os.close(stopper)
            thread.join()
            os.close(stop)

    def _listen(self, stop: int, switch: Callable[[bool], None]) -> None:
        waiting = select.poll()
        for fd in (stop, self._control):
            waiting.register(fd, select.POLLIN)
        while stop not in dict(waiting.poll()):
            try:
                data = os.read(self._control, _LONGEST_COMMAND)
            except BlockingIOError:
                continue
            if not data:
                return
            # As in perf, the end of a write also ends a command, even with no newline.
            for command in filter(None, map(bytes.strip, re.split(b"[\n\0]", data))):
                self._obey(command.decode(errors="replace"), switch)

    def _obey(self, command: str, switch: Callable[[bool], None]) -> None:
        if command in ("enable", "disable"):
            switch(command == "enable")
        elif command != "ping":
            known = "enable, disable and ping"
            print(f"pmutrace: warning: --control ignored {command[:40]!r}: it knows {known}", file=sys.stderr)
        for fd in self._acks:
            with suppress(OSError):  # The reader has closed its end.
                os.write(fd, _ACK)


def _descriptor(text: str) -> int:
    try:
        os.fstat(int(text))
    except (ValueError, OverflowError, OSError):
        raise Error(f"--control: {text!r} is not an open descriptor") from None
    return int(text)


def _fifo(path: str) -> int:
    if not stat.S_ISFIFO(os.stat(path).st_mode):
        raise Error(f"--control: {path} is not a named pipe; make one with mkfifo")
    # Open it for writing too, so that reading it never reaches the end of the file.
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)
