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
_MAX_SIZE = 256 << 20

# For each (pid, address), what it held since when, oldest first. The kernel's addresses have pid 0.
Places = dict[tuple[int, int], list[tuple[int, Frame]]]


class Symbols:
    """Times are the events': nanoseconds since the epoch."""

    def __init__(self, places: Places, labels: dict[Frame, str] | None = None) -> None:
        self.places = places
        self.labels = labels or frame.labels(each for history in places.values() for _, each in history)

    def frame(self, pid: int, address: int, time: int = 0) -> Frame:
        return self.find(pid, address, time)[0]

    def name(self, pid: int, address: int, time: int = 0) -> str:
        """The name of the function's row in a report."""
        return self.label(self.frame(pid, address, time))

    def label(self, found: Frame) -> str:
        return self.labels.get(found, found.name)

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
    frames = [_entry(each, symbols) | {"at": at} for each, at in places.items()]
    path = os.path.join(folder, _FILE)
    with open(f"{path}.draft", "w", encoding="utf-8", opener=private.opener) as file:
        file.write(json.dumps({"version": VERSION, "frames": frames}, separators=(",", ":")))
    os.replace(f"{path}.draft", path)


def _entry(each: Frame, symbols: Symbols) -> dict[str, Any]:
    entry = {key: value for key, value in each._asdict().items() if value is not None}
    if each.inlined_in:
        entry["inlined_in"] = _entry(each.inlined_in, symbols)
    if symbols.label(each) != each.name:
        entry["label"] = symbols.label(each)
    return entry


def load(folder: str) -> Symbols:
    """A trace whose recorder was killed has no names."""
    path = os.path.join(folder, _FILE)
    try:
        document = json.loads(bounded.read(path, _MAX_SIZE))
        if document["version"] == 1:
            return of_names({(pid, at): n for n, hits in document["symbols"].items() for pid, at in hits})
        if document["version"] != VERSION:
            raise Error(f"{path} has format version {document['version']}; upgrade pmutrace to read it")
        return _parsed(document["frames"])
    except FileNotFoundError:
        return Symbols({})
    except (OSError, MemoryError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it does not fit in memory"
        raise Error(f"cannot read {path}: {cause}; remove it to read the trace without symbols") from None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError) as error:
        raise Error(f"{path} is damaged ({error}); remove it to read the trace without symbols") from None


def _frame(entry: dict[str, Any], labels: dict[Frame, str]) -> Frame:
    values = {key: entry[key] for key in Frame._fields if key in entry}
    for key, value in values.items():
        if key == "inlined_in":
            values[key] = _frame(value, labels)
        elif type(value) is not (int if key in _NUMBERS else str):
            raise TypeError(f"a function's {key} is not {'a number' if key in _NUMBERS else 'text'}")
    each = Frame(**values)
    labels[each] = str(entry.get("label", each.name))
    return each


def _parsed(entries: list[dict[str, Any]]) -> Symbols:
    places: Places = {}
    labels: dict[Frame, str] = {}
    for entry in entries:
        each = _frame(entry, labels)
        for pid, address, *since in entry["at"]:
            time = min(max(int(since[0]), 0), LATEST) if since else 0
            bisect.insort(places.setdefault((pid, address), []), (time, each), key=lambda e: e[0])
    return Symbols(places, labels)
