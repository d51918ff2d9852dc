"""Store the frames of a trace's addresses in a hidden file beside its metadata, and load them again."""

from __future__ import annotations

import bisect
import json
import os
from operator import itemgetter
from typing import Any

from pmutrace.errors import Error
from pmutrace.symbols import frame
from pmutrace.symbols.frame import Frame
from pmutrace.symbols.mappings import EARLIEST, LATEST, owner
from pmutrace.trace import bounded, private
from pmutrace.trace.catalog import Damage

VERSION = 2
UNKNOWN = frame.UNKNOWN.name
_FILE = ".symbols.json"
_NUMBERS = ("line", "start", "first_line")
_MAX_INLINED = 100
_MAX_SIZE = 256 << 20
_TIME = itemgetter(0)
_DEFAULTS = [Frame._field_defaults.get(key) for key in Frame._fields]

# For each (pid, address), its history: pairs of a time and the frame from that time on, oldest first.
# The kernel's addresses have pid 0. Addresses may share one history, so a history is never changed in place.
Places = dict[tuple[int, int], list[tuple[int, Frame]]]
# For (pid, address, frame), how many bytes into its function the address lies.
Offsets = dict[tuple[int, int, Frame], int]


class Damaged(Error):
    """A file of symbols that cannot be read. The trace's events do not depend on it."""

    def __init__(self, path: str, cause: str, offset: int = 0) -> None:
        self.place = Damage(path, offset, f"{cause}; the frames have no names")
        super().__init__(str(self.place))


class Symbols:
    """The frames of a trace's addresses. Times are in nanoseconds since the epoch, like the events' times."""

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
        for back in (0, 1):  # A return address is stored as the byte before it.
            if (offset := self.offsets.get((owner(pid, address), address - back, found))) is not None:
                return offset + back
        return None

    def find(self, pid: int, address: int, time: int, is_return: bool = False) -> tuple[Frame, int, int]:
        """The frame of an address at a time, with the times from which and until which it is valid."""
        pid = owner(pid, address)
        exact = self.places.get((pid, address)) or self.places.get((0, address))
        before = self.places.get((pid, address - 1))
        # A return address is stored as the byte before it. That applies only to machine code, which is
        # what has a module: the word before a Python frame's word is an unrelated frame.
        is_call = before and before[0][1].module and (not exact or (is_return and exact[0][1].module))
        history = (before if is_call else exact) or [(0, frame.UNKNOWN)]
        after = bisect.bisect_right(history, time, lo=1, key=_TIME)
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
    for place in sorted(symbols.places):
        for since, each in symbols.places[place]:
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
    """The frames as they are written to the file. Texts and earlier frames are referred to by number."""

    def __init__(self, symbols: Symbols) -> None:
        self.frames: list[dict[str, Any]] = []
        self.texts: dict[str, int] = {}
        self._symbols = symbols
        self._numbers: dict[Frame, int] = {}

    def number(self, each: Frame) -> int:
        """The index of a frame's entry. The entry is added if it is new."""
        if each in self._numbers:
            return self._numbers[each]
        entry: dict[str, Any]
        if each.line is None and each.inlined_in is None:
            entry = {
                key: self._text(value) if isinstance(value, str) else value
                for key, value, default in zip(Frame._fields, each, _DEFAULTS, strict=True)
                if value != default
            }
        else:  # The lines of a function refer to one entry for all that they have in common.
            entry = {"like": self.number(each._replace(line=None, inlined_in=None))}
            if each.line is not None:
                entry["line"] = each.line
            if each.inlined_in:
                entry["inlined_in"] = self.number(each.inlined_in)
        if (label := self._symbols.label(each)) != each.name:
            entry["label"] = self._text(label)
        self._numbers[each] = len(self.frames)
        self.frames.append(entry)
        return len(self.frames) - 1

    def _text(self, text: str) -> int:
        return self.texts.setdefault(text, len(self.texts))


def load(folder: str) -> Symbols:
    """Read a trace's symbols. If its recorder was killed, there is no file and the result is empty."""
    path = os.path.join(folder, _FILE)
    try:
        document = json.loads(bounded.read(path, _MAX_SIZE))
        if document["version"] == 1:
            return of_names({(pid, at): n for n, hits in document["symbols"].items() for pid, at in hits})
        if document["version"] > VERSION:
            raise Error(f"{path} has format version {document['version']}; upgrade pmutrace to read it")
        if document["version"] != VERSION:
            raise ValueError("no such version exists")
        return _parsed(document["frames"], document.get("texts", []))
    except FileNotFoundError:
        return Symbols({})
    except OSError as error:
        raise Damaged(path, error.strerror or str(error)) from None
    except MemoryError:
        raise Damaged(path, "it does not fit in memory") from None
    except json.JSONDecodeError as error:
        raise Damaged(path, "it is not valid JSON", error.pos) from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError) as error:
        raise Damaged(path, f"its content is not valid ({error})") from None


def _value(key: str, value: Any, texts: list[Any], earlier: list[Frame]) -> Any:
    """Decode and check one value of a frame's entry."""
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
        labels[each] = _value("label", entry["label"], texts, frames) if "label" in entry else each.name
        from_the_start = [(0, each)]
        for pid, address, *since in entry.get("at", ()):
            history = [(min(max(int(since[0]), 0), LATEST), each)] if since else from_the_start
            if (pid, address) in places:
                history = sorted(places[pid, address] + history, key=_TIME)
            places[pid, address] = history
        for place, offset in zip(entry.get("at", ()), entry.get("offsets", ()), strict=False):
            if offset is not None:
                offsets[place[0], place[1], each] = _value("start", offset, texts, frames)
    return Symbols(places, labels, offsets)
