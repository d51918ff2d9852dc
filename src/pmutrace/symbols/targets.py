"""Find the files that a running process has mapped, or that a command will."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from functools import cached_property

from pmutrace.errors import Error
from pmutrace.symbols import elf, mappings

_LOADS_MORE = re.compile(r"dlm?open|f?exec[lv]\w*|posix_spawnp?|system|popen|syscall")
_SECONDS = 10


class Target:
    """The processes of a recording: those in `pids`, or those that `program` starts. With neither, any."""

    def __init__(self, pids: tuple[int, ...] = (), program: str = "") -> None:
        self.pids, self.program = pids, program

    @cached_property
    def files(self) -> list[tuple[str, str]]:
        """Each file's path as the target knows it, and a path by which we reach that very file."""
        if self.program:
            return [(path, path) for path in (self.program, *_libraries(self.program))]
        found = {
            (mapping.path.removesuffix(" (deleted)"), mapping.inode): (pid, mapping)
            for pid in self.pids
            for mapping in mappings.of_process(pid)
            if mapping.inode
        }
        return [(path, _reach(pid, path, mapping)) for (path, _), (pid, mapping) in found.items()]

    def at(self, path: str) -> list[str]:
        """The files that were mapped from a path. It may hold another one now, or none."""
        return [reach for known, reach in self.files if known in (path, os.path.realpath(path))]

    def called(self, name: str) -> list[str]:
        return [reach for known, reach in self.files if _is_called(known, name)]

    def maps(self, path: str) -> bool:
        return any(os.path.exists(reach) and os.path.samefile(reach, path) for _, reach in self.files)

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
    folders = filter(os.path.isdir, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    paths = [f"{folder}/{each}" for folder in folders for each in sorted(os.listdir(folder))]
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin:/usr/bin") or "ldconfig"
    paths += re.findall(r" => (/.*)", _output(ldconfig, "-p"))
    return [path for path in paths if _is_called(path, name) and _is_native(path)]


def _is_called(path: str, name: str) -> bool:
    """libc is libc.so.6 and libc-2.31.so, and not libcap.so."""
    return bool(re.fullmatch(rf"{re.escape(name)}((-[\d.]+)?\.so)?(\.\d+)*", os.path.basename(path)))


def _is_native(path: str) -> bool:
    try:
        with elf.opened(path):
            return True
    except Error:
        return False


def _reach(pid: int, path: str, mapping: mappings.Mapping) -> str:
    for each in (path, f"/proc/{pid}/root{path}"):
        if os.path.isfile(each) and os.stat(each).st_ino == mapping.inode:
            return each
    return f"/proc/{pid}/map_files/{mapping.start:x}-{mapping.end:x}"


def _libraries(program: str) -> list[str]:
    """Our own loader lists them. It runs nothing of the program's, which the program's loader might."""
    own = (mapping.path for mapping in mappings.of_process(os.getpid()))
    loader = next((path for path in own if os.path.basename(path).startswith("ld-")), "")
    listing = _output(loader, "--list", os.path.realpath(program)) if loader else ""
    return [os.path.abspath(path) for path in re.findall(r"(?m)^\t(?:.* => )?(.*/.*) \(0x", listing)]


def _output(*command: str) -> str:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return os.fsdecode(done.stdout)
