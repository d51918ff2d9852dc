"""Find out what the dynamic loader will do with a program.

Every `record` of a command uses this module, so it avoids slow imports such as `subprocess` and `symbols`.
"""

from __future__ import annotations

import os
import struct

from pmutrace.tuples import NamedTuple

# The magic number, the class and the machine, then the segment table's offset, entry size and length.
_HEADER = struct.Struct("<4sB13xH12xQ14xHH")
_SEGMENT = struct.Struct("<I4xQ16xQ")  # type, offset, size
_ELFCLASS64, _PT_INTERP = 2, 3
_LDCONFIG_PATHS = ("/sbin/ldconfig", "/usr/sbin/ldconfig", "/usr/bin/ldconfig")
_MAX_PATH = 4096


class Program(NamedTuple):
    machine: tuple[int, int]  # The ELF class and machine.
    loader: str  # The path of its dynamic loader. Empty if it is static, or not 64-bit.


def read_program(path: str) -> Program | None:
    """Read a program's ELF header. Returns None for a script, or for a file that cannot be read."""
    try:
        with open(path, "rb") as file:
            magic, elf_class, machine, start, size, count = _HEADER.unpack(file.read(_HEADER.size))
            if magic != b"\x7fELF":
                return None
            for index in range(count if elf_class == _ELFCLASS64 else 0):
                kind, place, length = _SEGMENT.unpack(
                    os.pread(file.fileno(), _SEGMENT.size, start + index * size)
                )
                if kind == _PT_INTERP:
                    name = os.pread(file.fileno(), min(length, _MAX_PATH), place)
                    return Program((elf_class, machine), os.fsdecode(name.rstrip(b"\0")))
            return Program((elf_class, machine), "")
    except (OSError, OverflowError, struct.error):
        return None


def own_program() -> Program | None:
    return read_program("/proc/self/exe")


def libraries(path: str) -> list[str]:
    """The file name of each library that a program asks for at its start, even if it is not installed."""
    return [os.path.basename(name) for name, _ in _list_libraries(path)]


def library_paths(path: str) -> list[str]:
    """The absolute path of each library that a program loads at its start."""
    return [os.path.abspath(found) for _, found in _list_libraries(path) if "/" in found]


def installed_libraries() -> list[str]:
    """The paths at which the loader looks for libraries by default, in the order in which it tries them."""
    folders = filter(os.path.isdir, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    paths = [f"{folder}/{each}" for folder in folders for each in sorted(os.listdir(folder))]
    ldconfig = next(filter(os.path.exists, _LDCONFIG_PATHS), "ldconfig")
    return paths + [line.partition(" => ")[2] for line in _output_lines(ldconfig, "-p") if " => /" in line]


def _list_libraries(path: str) -> list[tuple[str, str]]:
    """Each library as the program names it and as the loader finds it. This includes LD_PRELOAD.

    We ask our own loader and not the one that the file names, so that none of the program's code runs.
    """
    own = own_program()
    if not (own and own.loader):
        return []
    found = []
    for line in _output_lines(own.loader, "--list", os.path.realpath(path)):
        if line.startswith("\t"):  # It reads "NAME => PATH (0xADDRESS)" or "PATH (0xADDRESS)".
            name, _, place = line.strip().partition(" (0x")[0].partition(" => ")
            found.append((name, place or name))
    return found


def _output_lines(*argv: str) -> list[str]:
    """Run a command, and return the lines of its output and its errors. Empty if it cannot be run."""
    reading, writing = os.pipe()
    outputs = [(os.POSIX_SPAWN_DUP2, writing, 1), (os.POSIX_SPAWN_DUP2, writing, 2)]
    with open(reading, "rb") as pipe:
        try:
            pid = os.posix_spawnp(argv[0], argv, os.environ, file_actions=outputs)
        except OSError:
            return []
        finally:
            os.close(writing)
        lines = os.fsdecode(pipe.read()).splitlines()
    try:
        os.waitpid(pid, 0)
    except ChildProcessError:
        pass  # This process ignores SIGCHLD, so the kernel has already reaped the child.
    return lines
