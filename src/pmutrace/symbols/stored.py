"""The frames of the addresses in a trace, in a hidden file beside its metadata."""

from __future__ import annotations

import bisect
import json
import os
from typing import Any

from pmutrace.errors import Error
from pmutrace.symbols import frame
from pmutrace.symbols.frame import Frame
from pmutrace.symbols.mappings import EARLIEST, LATEST, owner
from pmutrace.trace import bounded, private

VERSION = 2
UNKNOWN = frame.UNKNOWN.name
_FILE = ".symbols.json"
_NUMBERS = ("line", "start", "first_line")
_MAX_INLINED = 100
_MAX_SIZE = 256 << 20

# For each (pid, address), what it held since when, oldest first. The kernel's addresses have pid 0.
Places = dict[tuple[int, int], list[tuple[int, Frame]]]
# For (pid, address, frame), how many bytes into its function the address lies.
Offsets = dict[tuple[int, int, Frame], int]


class Symbols:
    """Times are the events': nanoseconds since the epoch."""

    def __init__(
        self, places: Places, labels: dict[Frame, str] | None = None, offsets: Offsets | None = None
    ) -> None:
        self.places, self.offsets = places, offsets or {}
        self.labels = labels or frame.labels(each for history in places.values() for _, each in history)

    def frame(self, pid: int, address: int, time: int = 0) -> Frame:
        return self.find(pid, address, time)[0]

    def name(self, pid: int, address: int, time: int = 0) -> str:
        """The name of the function's row in a report."""
        return self.label(self.frame(pid, address, time))

    def label(self, found: Frame) -> str:
        return self.labels.get(found, found.name)

    def offset(self, pid: int, address: int, found: Frame) -> int | None:
        """How far the address lies in the function that `find` gave for it."""
        for back in (0, 1):  # A return address is known by the byte before it.
            if (offset := self.offsets.get((owner(pid, address), address - back, found))) is not None:
                return offset + back
        return None

    def find(self, pid: int, address: int, time: int, is_return: bool = False) -> tuple[Frame, int, int]:
        """The frame, with the time since which and the time until which it holds."""
        pid = owner(pid, address)
        exact = self.places.get((pid, address)) or self.places.get((0, address))
        before = self.places.get((pid, address - 1))
        # Only machine code has a module, and a call before its return address.
        is_call = before and before[0][1].module and (not exact or (is_return and exact[0][1].module))
        history = (before if is_call else exact) or [(0, frame.UNKNOWN)]
        after = bisect.bisect_right(history, time, lo=1, key=lambda entry: entry[0])
        since, found = history[after - 1]
        return found, since if after > 1 else EARLIEST, history[after][0] if after < len(history) else LATEST


def of_names(names: dict[tuple[int, int], str]) -> Symbols:
    """Symbols that have only a name for each (pid, address)."""
    return Symbols(
        {
            place: [(0, Frame(name, frame.KERNEL if place[1] >> 63 else frame.NATIVE))]
            for place, name in names.items()
        }
    )


def store(folder: str, symbols: Symbols) -> None:
    places: dict[Frame, list[tuple[int, ...]]] = {}
    for place, history in sorted(symbols.places.items()):
        for since, each in history:
            places.setdefault(each, []).append((*place, since) if since else place)
    entries = _Entries(symbols)
    for each, at in places.items():
        entry = entries.frames[entries.number(each)]
        entry["at"] = at
        offsets = [symbols.offsets.get((pid, address, each)) for pid, address, *_ in at]
        if any(offset is not None for offset in offsets):
            entry["offsets"] = offsets
    document = {"version": VERSION, "texts": list(entries.texts), "frames": entries.frames}
    path = os.path.join(folder, _FILE)
    with open(f"{path}.draft", "w", encoding="utf-8", opener=private.opener) as file:
        file.write(json.dumps(document, separators=(",", ":")))
    os.replace(f"{path}.draft", path)


class _Entries:
    """Frames as the file has them. A number stands for one of the texts, or for an earlier frame."""

    def __init__(self, symbols: Symbols) -> None:
        self.frames: list[dict[str, Any]] = []
        self.texts: dict[str, int] = {}
        self._symbols = symbols
        self._numbers: dict[Frame, int] = {}

    def number(self, each: Frame) -> int:
        if each not in self._numbers:
            # All lines of a function differ from its first entry in little.
            function = each._replace(line=None, inlined_in=None)
            entry: dict[str, Any] = {"like": self.number(function)} if function != each else self._whole(each)
            entry |= {"line": each.line} if each.line is not None else {}
            entry |= {"inlined_in": self.number(each.inlined_in)} if each.inlined_in else {}
            if self._symbols.label(each) != each.name:
                entry["label"] = self._text(self._symbols.label(each))
            self._numbers[each] = len(self.frames)
            self.frames.append(entry)
        return self._numbers[each]

    def _whole(self, each: Frame) -> dict[str, Any]:
        values = {
            key: value for key, value in each._asdict().items() if value != Frame._field_defaults.get(key)
        }
        return {key: self._text(value) if isinstance(value, str) else value for key, value in values.items()}

    def _text(self, text: str) -> int:
        return self.texts.setdefault(text, len(self.texts))


def load(folder: str) -> Symbols:
    """A trace whose recorder was killed has no names."""
    path = os.path.join(folder, _FILE)
    try:
        document = json.loads(bounded.read(path, _MAX_SIZE))
        if document["version"] == 1:
            return of_names({(pid, at): n for n, hits in document["symbols"].items() for pid, at in hits})
        if document["version"] != VERSION:
            raise Error(f"{path} has format version {document['version']}; upgrade pmutrace to read it")
        return _parsed(document["frames"], document.get("texts", []))
    except FileNotFoundError:
        return Symbols({})
    except (OSError, MemoryError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it does not fit in memory"
        raise Error(f"cannot read {path}: {cause}; remove it to read the trace without symbols") from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError) as error:
        raise Error(f"{path} is damaged ({error}); remove it to read the trace without symbols") from None


def _value(key: str, value: Any, texts: list[Any], earlier: list[Frame]) -> Any:
    if key == "inlined_in":
        return earlier[value]
    found = texts[value] if type(value) is int and key not in _NUMBERS else value
    if type(found) is not (int if key in _NUMBERS else str) or (key in _NUMBERS and not 0 <= value < 2**63):
        raise TypeError(f"a function's {key} is not {'a number' if key in _NUMBERS else 'text'}")
    return found


def _parsed(entries: list[dict[str, Any]], texts: list[Any]) -> Symbols:
    places: Places = {}
    labels: dict[Frame, str] = {}
    offsets: Offsets = {}
    frames: list[Frame] = []
    for entry in entries:
        values = {key: _value(key, entry[key], texts, frames) for key in entry if key in Frame._fields}
        each = frames[entry["like"]]._replace(**values) if "like" in entry else Frame(**values)
        if each.inlined_in and sum(1 for _ in each.chain()) > _MAX_INLINED:
            raise ValueError("a function is inlined too deeply")
        frames.append(each)
        labels[each] = _value("label", entry.get("label", each.name), texts, frames)
        for pid, address, *since in entry.get("at", ()):
            time = min(max(int(since[0]), 0), LATEST) if since else 0
            bisect.insort(places.setdefault((pid, address), []), (time, each), key=lambda e: e[0])
        for (pid, address, *_), offset in zip(entry.get("at", ()), entry.get("offsets", ()), strict=False):
            if offset is not None:
                offsets[pid, address, each] = _value("start", offset, texts, frames)
    return Symbols(places, labels, offsets)
