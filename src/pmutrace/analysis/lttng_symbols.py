"""Name the addresses in LTTng's func_entry events, by the files that its state dump lists."""

from __future__ import annotations

from collections.abc import Sequence

from pmutrace.analysis import calls
from pmutrace.symbols.frame import Frame, labels
from pmutrace.symbols.mappings import EARLIEST, Mapping, Spaces
from pmutrace.symbols.modules import Modules
from pmutrace.symbols.resolver import Resolver
from pmutrace.trace.catalog import EventClass
from pmutrace.trace.reader import Reader

_DUMPED, _LOADED = "lttng_ust_statedump:bin_info", "lttng_ust_lib:load"
_BUILD_IDS = ("lttng_ust_statedump:build_id", "lttng_ust_lib:build_id")
_NO_PID = -1


class Functions:
    """A function whose file is not listed, or is not here with the same build id, is named by its address."""

    def __init__(self, trace: Reader, classes: Sequence[EventClass], streams: Sequence[int]) -> None:
        self._spaces = Spaces()
        self._resolver = Resolver(self._spaces, Modules())
        self._owners: dict[str, Frame] = {}
        wanted = [each.index_ for each in classes if each.name in (_DUMPED, _LOADED, *_BUILD_IDS)]
        if wanted and any(each.name in calls.LTTNG for each in classes):
            self._read(trace, wanted, streams)

    def lookup(self, pid: int, address: int, time: int) -> tuple[str, int, int]:
        """The name, and from when until when the address has that name."""
        found, since, until = self.find(pid, address, time)
        return self.label(found), since, until

    def find(self, pid: int, address: int, time: int, is_return: bool = False) -> tuple[Frame, int, int]:
        _, since, until = self._spaces.at(pid, address, time)
        *_, found = self._resolver.frame(pid, address, time).chain()
        return found._replace(name=hex(address)) if found.start is None else found, since, until

    def label(self, found: Frame) -> str:
        first = self._owners.setdefault(found.name, found)
        return labels([first, found])[found]

    def _read(self, trace: Reader, wanted: list[int], streams: Sequence[int]) -> None:
        listed: dict[tuple[int, int], tuple[int, Mapping]] = {}
        known: dict[int, set[Mapping]] = {}
        for event in trace.cursor(wanted, streams=streams):
            pid, base = event.get("vpid", _NO_PID), event.get("baddr")
            if not isinstance(pid, int) or not isinstance(base, int):
                continue
            if event.name not in _BUILD_IDS:
                # A program that is not PIC runs at its linked addresses. Its base is 0 or the lowest of them.
                size, offset = event.get("memsz"), 0 if event.get("is_pic", 1) else base
                if isinstance(size, int):
                    mapping = Mapping(base, base + size, offset, str(event.get("path")), is_linked=True)
                    listed[pid, base] = (event.timestamp or 0, mapping)
            elif (pid, base) in listed and isinstance(
                build_id := event.get("build_id"), (list, tuple, bytes)
            ):
                time, mapping = listed.pop((pid, base))
                mapping = mapping._replace(build_id="".join(f"{byte:02x}" for byte in build_id))
                others = known.setdefault(pid, set())
                if mapping in others and pid == _NO_PID:
                    continue
                overlaps = any(other.start < mapping.end and base < other.end for other in others)
                others.add(mapping)
                # With no pid, two files at one address may belong to processes that run at once.
                if overlaps and pid == _NO_PID:
                    mapping = mapping._replace(build_id="")
                self._spaces.map(pid, time if overlaps else EARLIEST, mapping)
