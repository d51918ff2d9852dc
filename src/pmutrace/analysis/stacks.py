"""Give events their stacks, as named frames."""

from __future__ import annotations

from pmutrace.trace.fields import ARRAY, INTEGER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace._native.decode import Event
    from pmutrace.symbols.frame import Frame
    from pmutrace.symbols.stored import Symbols
    from pmutrace.trace.catalog import EventClass
    from pmutrace.trace.reader import Reader

_NO_SLOT = -1
_KEYS = ("kind", "name", "module", "file", "line")


class Stacks:
    """What a cursor asks for `event.stack`, and for the "stack" of its JSON. Names are read at first need."""

    def __init__(self, trace: Reader) -> None:
        self._parts = trace.parts
        self._symbols: dict[int, Symbols] = {}
        self._json: dict[Frame, bytes] = {}
        self.slots = tuple(map(self._slots, trace.classes))

    def of(self, event: Event) -> list[dict[str, str | int | None]]:
        if (slots := self.slots[event._class_index]) is None:
            return []
        chain = [] if slots[3] == _NO_SLOT else event["callchain"]
        known, pid, time = self._symbols_of(slots[0]), event["pid"], event.timestamp or 0
        return [_as_dict(known.frame(pid, address, time)) for address in chain or [event["ip"]]]

    def as_json(self, part: int, pid: int, address: int, time: int) -> tuple[bytes, int, int]:
        """One frame, with the times since which and until which the address means it."""
        frame, since, until = self._symbols_of(part).find(pid, address, time)
        if frame not in self._json:
            import json

            self._json[frame] = json.dumps(_as_dict(frame)).encode()
        return self._json[frame], since, until

    def _slots(self, class_: EventClass) -> tuple[int, int, int, int] | None:
        """A sample's part, and the places of its pid, its address and its call chain."""
        env = self._parts[class_.part].env
        payload = range(class_.payload_start, len(class_.fields))
        numbers = {class_.fields[slot].name: slot for slot in payload if class_.fields[slot].kind == INTEGER}
        if "pmutrace_format" not in env or env.get("domain") != "kernel":
            return None
        if not numbers.keys() >= {"ip", "pid", "tid", "period"}:
            return None
        chain = class_.slot("callchain")
        if chain is None or (field := class_.fields[chain]).kind != ARRAY or field.members[0].kind != INTEGER:
            chain = _NO_SLOT
        return class_.part, numbers["pid"], numbers["ip"], chain

    def _symbols_of(self, part: int) -> Symbols:
        if part not in self._symbols:
            from pmutrace.symbols.parts import symbols_of  # slow to import, and most traces have no samples

            self._symbols[part] = symbols_of(self._parts[part])
        return self._symbols[part]


def _as_dict(frame: Frame) -> dict[str, str | int | None]:
    return {key: getattr(frame, key) for key in _KEYS}
