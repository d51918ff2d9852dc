"""What the dynamic loader will do with a program. This reads only the headers, since every `record` asks."""

from __future__ import annotations

import os
import struct

from pmutrace.tuples import NamedTuple

_HEADER = struct.Struct("<4sB13xH12xQ14xHH")  # magic, class, machine, then the segments' place, size, count
_SEGMENT = struct.Struct("<I4xQ16xQ")  # kind, place, size
_INTERPRETER = 3
_MAX_PATH = 4096


class Program(NamedTuple):
    machine: tuple[int, int]  # The ELF class and machine.
    loader: str  # Empty if it is static, or not 64-bit.


def read_program(path: str) -> Program | None:
    """None for a script, or a file that cannot be read."""
    try:
        with open(path, "rb") as file:
            magic, width, machine, start, size, count = _HEADER.unpack(file.read(_HEADER.size))
            if magic != b"\x7fELF":
                return None
            for index in range(count if width == 2 else 0):
                kind, place, length = _SEGMENT.unpack(
                    os.pread(file.fileno(), _SEGMENT.size, start + index * size)
                )
                if kind == _INTERPRETER:
                    name = os.pread(file.fileno(), min(length, _MAX_PATH), place)
                    return Program((width, machine), os.fsdecode(name.rstrip(b"\0")))
            return Program((width, machine), "")
    except (OSError, OverflowError, struct.error):
        return None


def own_program() -> Program | None:
    return read_program("/proc/self/exe")


def libraries(path: str) -> list[str]:
    """The file names of all that a dynamic program loads at its start, LD_PRELOAD included.

    Our own loader is asked, not the one that the file names, so none of the program's code runs.
    """
    own = own_program()
    if not (own and own.loader):
        return []
    reading, writing = os.pipe()
    outputs = [(os.POSIX_SPAWN_DUP2, writing, 1), (os.POSIX_SPAWN_DUP2, writing, 2)]
    with open(reading, "rb") as pipe:
        try:
            argv = [own.loader, "--list", os.path.realpath(path)]
            pid = os.posix_spawn(own.loader, argv, os.environ, file_actions=outputs)
        finally:
            os.close(writing)
        lines = os.fsdecode(pipe.read()).splitlines()
    try:
        os.waitpid(pid, 0)
    except ChildProcessError:
        pass  # SIGCHLD is ignored.
    return [os.path.basename(line.strip().partition(" => ")[0].partition(" (0x")[0]) for line in lines]
