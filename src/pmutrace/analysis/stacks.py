"""Give events their stacks, as named frames."""

from __future__ import annotations

from pmutrace.trace import callchain
from pmutrace.trace.fields import ARRAY, INTEGER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from pmutrace._native.decode import Event
    from pmutrace.symbols.frame import Frame
    from pmutrace.symbols.stored import Symbols
    from pmutrace.trace.catalog import EventClass
    from pmutrace.trace.reader import Reader

KEYS = ("kind", "name", "module", "file", "line")
_NO_SLOT = -1
_FIRST_MODE_MARK = 2**64 - 4095
_MAX_CACHED = 1 << 19


class Stacks:
    """Names the stacks of `event.stack` and of `view`. It reads a part's symbols when first needed."""

    def __init__(self, trace: Reader) -> None:
        self._trace = trace
        self._symbols: dict[int, Symbols] = {}
        self._known: dict[tuple[int, int, int, bool], tuple[tuple[Frame, ...], int, int]] = {}
        self.slots = tuple(map(self._slots, trace.classes))

    def of(self, event: Event) -> list[dict[str, str | int | None]]:
        return list(map(_as_dict, self.frames(event)))

    def frames(self, event: Event) -> list[Frame]:
        """Innermost first."""
        if (slots := self.slots[event._class_index]) is None:
            return []
        part, _, ip, chain = slots
        pid = self._value(event, slots[1])
        words = [] if chain == _NO_SLOT else self._value(event, chain)
        words = words or ([] if ip == _NO_SLOT else [event["ip"]])
        return self.frames_at(part, pid, words, event.timestamp or 0)[0]

    def frames_at(self, part: int, pid: int, words: Iterable[int], time: int) -> tuple[list[Frame], int, int]:
        """A call chain's frames, and from when until when the chain has that meaning.

        native/include/return_addresses.h has the same rule for return addresses.
        """
        found: list[Frame] = []
        since, until, sides = -(2**63), 2**63, set()
        for word in words:
            if word < _FIRST_MODE_MARK:
                is_address = not callchain.NATIVE_CUT <= word < callchain.PYTHON_FRAMES.stop
                frames, first, last = self._find(part, pid, word, time, is_address and word >> 63 in sides)
                found += frames
                since, until = first if first > since else since, last if last < until else until
                if is_address:
                    sides.add(word >> 63)
        return found, since, until

    def label(self, part: int, frame: Frame) -> str:
        """The name that a report gives to a frame."""
        return self._symbols_of(part).label(frame)

    def spell(
        self, part: int, pid: int, address: int, time: int, is_return: bool, as_json: bool
    ) -> tuple[bytes, int, int]:
        """An address's frames as text, and from when until when the address has that meaning."""
        import json

        frames, since, until = self._find(part, pid, address, time, is_return)
        spell: Callable[[Frame], str] = (lambda each: json.dumps(_as_dict(each))) if as_json else _as_text
        return ", ".join(map(spell, frames)).encode(), since, until

    def widen(self, batches: Any, name: str, begin: int | None = None, end: int | None = None) -> Any:
        """Add a column of stacks to what `trace.arrow.batches` gave for these events, if any has a stack."""
        classes = self._trace.select(name)
        if not any(self.slots[index] for index in classes):
            return batches
        from pmutrace.analysis import stack_column

        return stack_column.added(batches, map(self.frames, self._trace.cursor(classes, begin, end)), KEYS)

    def _value(self, event: Event, slot: int) -> Any:
        """The value at a slot. Its name is not enough, since a payload and a context can both have `pid`."""
        class_ = self._trace.classes[event._class_index]
        name = class_.fields[slot].name
        return event[name] if class_.slot(name) == slot else event.context[name]

    def _find(
        self, part: int, pid: int, address: int, time: int, is_return: bool
    ) -> tuple[tuple[Frame, ...], int, int]:
        key = (part, pid, address, is_return)
        known = self._known.get(key)
        if known is None or not known[1] <= time < known[2]:
            if len(self._known) >= _MAX_CACHED:
                self._known.clear()
            frame, since, until = self._symbols_of(part).find(pid, address, time, is_return)
            known = self._known[key] = (tuple(frame.chain()), since, until)
        return known

    def _slots(self, class_: EventClass) -> tuple[int, int, int, int] | None:
        """For an event with a stack: its part, and the slots of its pid, address and call chain."""
        env = self._trace.parts[class_.part].env
        if "pmutrace_format" not in env or env.get("domain") != "kernel":
            return None
        numbers = [(field.name, slot) for slot, field in enumerate(class_.fields) if field.kind == INTEGER]
        payload = {name: slot for name, slot in numbers if slot >= class_.payload_start}
        contexts = {name: slot for name, slot in numbers if slot < class_.payload_start}
        chain = class_.slot("callchain")
        if chain is None or (field := class_.fields[chain]).kind != ARRAY or field.members[0].kind != INTEGER:
            chain = _NO_SLOT
        if payload.keys() >= {"ip", "pid", "tid", "period"}:
            return class_.part, payload["pid"], payload["ip"], chain
        return (
            (class_.part, contexts["pid"], _NO_SLOT, chain)
            if chain != _NO_SLOT and "pid" in contexts
            else None
        )

    def _symbols_of(self, part: int) -> Symbols:
        if part not in self._symbols:
            from pmutrace.symbols.parts import symbols_of  # slow to import, and most traces have no samples

            self._symbols[part] = symbols_of(self._trace, self._trace.parts[part])
        return self._symbols[part]


def describe(frame: Frame) -> str:
    """`total (shop.py:12)`, or with no line `memset (libc.so.6)`."""
    module = (frame.module or "").rpartition("/")[2]
    place = (
        f"{frame.file}:{frame.line}" if frame.line else "" if frame.name[:1] == "[" else module.strip("[]")
    )
    return f"{frame.name} ({place})" if place else frame.name


def _as_dict(frame: Frame) -> dict[str, str | int | None]:
    return {key: getattr(frame, key) for key in KEYS}


def _as_text(frame: Frame) -> str:
    """A frame in quotes, with escapes so that no control character reaches the terminal."""
    text = describe(frame).replace("\\", "\\\\").replace('"', '\\"')
    return f'"{"".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)}"'
