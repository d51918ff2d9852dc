"""Tell instrumented programs what their functions are called, and which of them to record.

A program asks before its first call is timed, and again for each library that it loads later. So the program
itself never looks up, demangles or matches a name. native/preload/function_names.c is the client.
"""

from __future__ import annotations

import fnmatch
import os
import re
import socket
import struct
import threading
import time
from collections import Counter
from typing import BinaryIO

from pmutrace.control.settings import Calls
from pmutrace.errors import Error
from pmutrace.session.short_names import encoded, shortened, without_template_arguments
from pmutrace.symbols import elf, frame, lines, mappings, modules, resolver, symtab
from pmutrace.symbols.demangling import signature
from pmutrace.symbols.frame import Frame

_VARIABLE = "PMUTRACE_NAMES"
_HOOK = "__cyg_profile_func_enter"
_REQUEST = struct.Struct("=16sQQ")  # the secret, an address, and whether every file's functions are wanted
_FUNCTION = struct.Struct("=QQII8x")  # its address, its name's offset and size, and its full name's size
_CREDENTIALS = struct.Struct("=i8x")
_ABI_TAG = re.compile(r"\[abi:\w+\]")
_CLIENT_SECONDS = 10
_UNREAD = symtab.Table()


class _File:
    """The functions of one program or library, by their offset in the file."""

    def __init__(self, path: str, table: symtab.Table, is_instrumented: bool) -> None:
        self.path, self.table, self.is_instrumented = path, table, is_instrumented
        self._functions: dict[int, Frame] = {}
        if is_instrumented:
            # If a function has several names, the table lists the simplest one last.
            self._functions = {
                each.start: self._frame(each) for each in table.symbols if ".cold" not in each.name
            }

    def add_lines(self, stream: BinaryIO) -> None:
        """Look up the source lines of static functions that have the same name, to tell them apart."""
        uses = Counter(each.symbol for each in self._functions.values())
        namesakes = [s for s in self.table.symbols if s.file and uses[signature(s.name)] > 1]
        if namesakes and lines.are_wanted(self.path):
            known = lines.Lines(self.path, stream)
            for symbol in namesakes:
                if symbol.start in self._functions and (found := known.at(symbol.start - symbol.shift)):
                    self._functions[symbol.start] = self._functions[symbol.start]._replace(
                        first_line=found[-1].line
                    )

    def functions(self, start: int, end: int) -> dict[int, Frame]:
        return {offset: each for offset, each in self._functions.items() if start <= offset < end}

    def at(self, offset: int) -> Frame:
        if (symbol := self.table.find(offset)) and symbol.start == offset:
            return self._frame(symbol)
        return Frame(f"[{os.path.basename(self.path)}+{offset:#x}]", module=self.path)

    def _frame(self, symbol: symtab.Symbol) -> Frame:
        found = resolver.function(symbol, self.path, self.table.build_id)
        # The linker sees several functions for one constructor or destructor. Give them one identity.
        return found._replace(symbol=signature(symbol.name), start=0)


class Server:
    """Answers the programs on a socket, in a thread.

    Create it before the command's process, which needs its `environment`. Call `start` after the last fork.
    """

    def __init__(self, calls: Calls) -> None:
        self._name, self._secret = os.urandom(8).hex(), os.urandom(8).hex()
        self._include, self._exclude = (
            {glob: re.compile(fnmatch.translate(glob)) for glob in globs}
            for globs in (calls.include, calls.exclude)
        )
        self._calls = calls
        self._matched: set[str] = set()  # the globs of --include that have matched a function
        self._stripped: set[str] = set()  # the files in which a function without a symbol was called
        self._was_asked = self._has_chosen = False
        self._files: dict[object, _File] = {}
        self._listener: socket.socket | None = None

    def environment(self) -> dict[str, str]:
        return {_VARIABLE: self._name + self._secret}

    def start(self) -> None:
        self._listener = listener = socket.socket(socket.AF_UNIX)
        listener.bind(f"\0{self._name}")
        listener.listen(socket.SOMAXCONN)
        threading.Thread(target=self._serve, args=(listener,), daemon=True).start()

    def close(self) -> None:
        if self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
            self._listener = None

    def notes(self, is_empty: bool) -> tuple[str, ...]:
        """Name the globs that matched nothing. If the run `is_empty`, say why it has no C or C++ calls."""
        if not self._was_asked:
            return ()
        notes = []
        if unmatched := [f"--include {glob!r}" for glob in self._include if glob not in self._matched]:
            notes.append(f"no instrumented C or C++ function matches {' or '.join(unmatched)}")
            if self._stripped:
                notes[0] += f"; symbols are missing from {', '.join(sorted(self._stripped))}"
        if is_empty and self._has_chosen:
            long_enough = " for as long as --min-duration" if self._calls.min_duration else ""
            notes.append(f"none of the chosen C or C++ functions ran{long_enough}")
        elif is_empty and self._exclude and (self._matched or not self._include):
            notes.append("--exclude leaves no C or C++ function to record")
        return tuple(notes)

    def _serve(self, listener: socket.socket) -> None:
        with listener:
            while True:
                try:
                    client = listener.accept()[0]
                except OSError:
                    return
                with client:
                    try:
                        self._answer(client)
                    except (OSError, struct.error):
                        continue  # The program has ended, or else it will report that it got no answer.

    def _answer(self, client: socket.socket) -> None:
        client.settimeout(_CLIENT_SECONDS)
        secret, address, wants_all = _REQUEST.unpack(client.recv(_REQUEST.size))
        if secret == self._secret.encode():
            credentials = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            if names := self._names(_CREDENTIALS.unpack(credentials)[0], address, bool(wants_all)):
                client.sendall(_encoded(names))

    def _names(self, pid: int, address: int, wants_all: bool) -> dict[int, tuple[bytes, bytes]]:
        """What `_stored_names` gives for each function, by address."""
        files = [each for each in mappings.of_process(pid) if each.inode]
        asked = next((each for each in files if each.start <= address < each.end), None)
        if asked is None:
            return {}
        mapped = {each: self._file(pid, each, each is asked) for each in files}
        offset = address - asked.start + asked.offset
        is_listed = bool(mapped[asked].functions(offset, offset + 1))
        functions = {
            each.start + at - each.offset: function
            for each, file in (mapped.items() if wants_all or is_listed else ())
            for at, function in file.functions(each.offset, each.offset + each.end - each.start).items()
        }
        if not is_listed:
            functions[address] = mapped[asked].at(offset)
            if not functions[address].symbol:
                self._stripped.add(os.path.basename(mapped[asked].path))
        self._was_asked = True
        labels = frame.labels(functions.values())
        return {
            at: self._stored_names(function, labels[function])
            for at, function in functions.items()
            if wants_all or asked.start <= at < asked.end
        }

    def _stored_names(self, function: Frame, label: str) -> tuple[bytes, bytes]:
        """A function's name, and its full name if that differs. Both are empty if it must not be recorded."""
        short = shortened(function, label)
        if not self._is_chosen(function, label, short):
            return b"", b""
        self._has_chosen = True
        return encoded(short) + b"\0", b"" if short == label else encoded(label) + b"\0"

    def _is_chosen(self, function: Frame, label: str, short: str) -> bool:
        if not (self._include or self._exclude):
            return True
        names = _spellings(function, label)

        def matching(globs: dict[str, re.Pattern[str]]) -> list[str]:
            # A name that is copied from a report may be shortened, or have brackets that a glob cannot match.
            return [
                glob
                for glob, pattern in globs.items()
                if glob in (label, short) or any(map(pattern.match, names))
            ]

        included = matching(self._include)
        self._matched.update(included)
        return bool(included or not self._include) and not matching(self._exclude)

    def _file(self, pid: int, mapping: mappings.Mapping, is_asked_for: bool) -> _File:
        """Read a mapped file's functions, or take them from the cache.

        A file that is not instrumented is read only if `is_asked_for`. That happens when an inline function
        has its address in such a library.
        """
        path = mapping.path.removesuffix(" (deleted)")
        # The process is waiting for our answer, so its mapping is current and the inode number is reliable.
        if not (stream := modules.open_mapped(pid, mapping, time.time_ns())):
            return _File(path, symtab.Table(), False)
        with stream:
            status = os.fstat(stream.fileno())
            key = (path, status.st_dev, status.st_ino, status.st_mtime_ns)
            if key not in self._files or (is_asked_for and self._files[key].table is _UNREAD):
                try:
                    with elf.reading(path, stream) as file:
                        is_instrumented = _HOOK in file.imports()
                        table = symtab.of_elf(file) if is_instrumented or is_asked_for else _UNREAD
                        self._files[key] = _File(path, table, is_instrumented)
                        if is_instrumented:
                            self._files[key].add_lines(stream)
                except Error:
                    self._files[key] = _File(path, symtab.Table(), False)
            return self._files[key]


def _spellings(function: Frame, label: str) -> set[str]:
    """The texts that a glob may match."""
    path, name = function.module or "", function.name
    names = {name, path, os.path.basename(path)}
    names.update(_without_return_type(each, name) for each in (label, function.symbol or ""))
    if "<" in name:
        # The demangler puts a space between `operator<<` and its template arguments.
        names.add(without_template_arguments(name, "").rstrip())
    return names


def _without_return_type(spelling: str, name: str) -> str:
    """A template's signature begins with its return type, which `std::*` must not match."""
    plain = _ABI_TAG.sub("", spelling)
    start = plain.find(f" {name}(")
    return spelling if start < 0 or plain.startswith(f"{name}(") else plain[start + 1 :]


def _encoded(names: dict[int, tuple[bytes, bytes]]) -> bytes:
    functions, text = bytearray(), bytearray()
    for address, (name, full_name) in sorted(names.items()):
        functions += _FUNCTION.pack(address, len(text), len(name), len(full_name))
        text += name + full_name
    return struct.pack("=QQ", len(names), len(text)) + functions + text
