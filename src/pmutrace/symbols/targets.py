"""Find the files that a running process has mapped, or that a command will map when it starts."""

from __future__ import annotations

import os
import re
from functools import cached_property

from pmutrace.errors import Error
from pmutrace.symbols import elf, mappings
from pmutrace.system import loader

_LOADS_MORE = re.compile(r"dlm?open|f?exec[lv]\w*|posix_spawnp?|system|popen|syscall")


class Target:
    """The processes of a recording: those in `pids`, or those that `program` starts. With neither, any."""

    def __init__(self, pids: tuple[int, ...] = (), program: str = "") -> None:
        self.pids, self.program = pids, program

    @cached_property
    def files(self) -> list[tuple[str, str]]:
        """Each file's path as the target knows it, and a path by which we can open the same file."""
        if self.program:
            return [(path, path) for path in (self.program, *loader.library_paths(self.program))]
        found = {
            (mapping.path.removesuffix(" (deleted)"), mapping.inode): (pid, mapping)
            for pid in self.pids
            for mapping in mappings.of_process(pid)
            if mapping.inode
        }
        return [(path, _path_to_open(pid, path, mapping)) for (path, _), (pid, mapping) in found.items()]

    def at(self, path: str) -> list[str]:
        """The files that were mapped from a path. The file at that path may be replaced or deleted by now."""
        return [ours for known, ours in self.files if known in (path, os.path.realpath(path))]

    def called(self, name: str) -> list[str]:
        """The mapped files that have a short name such as `libc`."""
        return [ours for known, ours in self.files if _is_called(known, name)]

    def maps(self, path: str) -> bool:
        """Whether the file at this path is one of the mapped files."""
        return any(os.path.exists(ours) and os.path.samefile(ours, path) for _, ours in self.files)

    def is_closed(self) -> bool:
        """Whether the command can neither load another library nor run another program."""
        try:
            with elf.opened(self.program) as file:
                imports = file.imports()
            for _, path in self.files[1:]:
                if not os.path.basename(path).startswith(("libc.so", "ld-linux")):
                    with elf.opened(path) as file:
                        imports |= file.imports()
        except Error:
            return False
        return len(self.files) > 1 and not any(map(_LOADS_MORE.fullmatch, imports))


def installed_library(name: str) -> list[str]:
    """The libraries of that name for this machine, in the order in which the loader tries them."""
    return [path for path in loader.installed_libraries() if _is_called(path, name) and _is_native(path)]


def _is_called(path: str, name: str) -> bool:
    """For example, the name `libc` matches libc.so.6 and libc-2.31.so, but not libcap.so."""
    return bool(re.fullmatch(rf"{re.escape(name)}((-[\d.]+)?\.so)?(\.\d+)*", os.path.basename(path)))


def _is_native(path: str) -> bool:
    try:
        with elf.opened(path):
            return True
    except Error:
        return False


def _path_to_open(pid: int, path: str, mapping: mappings.Mapping) -> str:
    for each in (path, f"/proc/{pid}/root{path}"):
        if os.path.isfile(each) and os.stat(each).st_ino == mapping.inode:
            return each
    return f"/proc/{pid}/map_files/{mapping.start:x}-{mapping.end:x}"
