"""Read source lines and inlined functions from DWARF. This needs the `debuginfo` extra."""

from __future__ import annotations

import importlib.util
import os
import re
from typing import BinaryIO, NamedTuple

_INTERPRETER = re.compile(r"(lib)?python[\d.]*\w?(\.so[\d.]*)?")
_MAX_INLINED = 64


class Location(NamedTuple):
    function: str | None
    file: str | None
    line: int | None


def are_wanted(path: str) -> bool:
    """Whether to read this file's lines. That needs drgn.

    CPython's own lines are left out, because its many inlined functions would hide the Python frames.
    """
    return not _INTERPRETER.fullmatch(os.path.basename(path)) and importlib.util.find_spec("drgn") is not None


class Lines:
    """The source lines of one ELF file, looked up by the addresses that the linker gave."""

    def __init__(self, path: str, file: BinaryIO) -> None:
        import drgn

        self._program = drgn.Program(drgn.host_platform)
        # drgn's other finders would ask a debuginfod server.
        self._program.set_enabled_debug_info_finders(["standard"])
        module = self._program.extra_module(path, create=True)
        module.address_range = (0, 1 << 63)
        module.loaded_file_status = drgn.ModuleFileStatus.DONT_NEED
        module.try_file(path, fd=os.dup(file.fileno()), force=True)
        if module.debug_file_status == drgn.ModuleFileStatus.WANT_SUPPLEMENTARY:  # It was packed by dwz.
            self._program.load_module_debug_info(module)
        self._found: dict[int, list[Location]] = {}

    def at(self, address: int) -> list[Location]:
        """The location of an address, then that of each call that it was inlined at. Empty if unknown."""
        if address not in self._found:
            try:
                places = list(self._program.source_location(address))[-_MAX_INLINED:]
                found = [Location(each.name(), each.filename or None, each.line or None) for each in places]
            except Exception:  # drgn reports damaged DWARF as a plain Exception.
                found = []
            self._found[address] = found if found and found[0].line else []
        return self._found[address]
