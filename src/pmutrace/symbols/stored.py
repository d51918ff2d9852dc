"""The names of the addresses in a trace, in a hidden file beside its metadata."""

from __future__ import annotations

import json
import os

from pmutrace.errors import Error

VERSION = 1
UNKNOWN = "[unknown]"
_FILE = ".symbols.json"


class Symbols:
    def __init__(self, names: dict[tuple[int, int], str]) -> None:
        self._names = names

    def name(self, pid: int, address: int) -> str:
        return self._names.get((0 if address >> 63 else pid, address), UNKNOWN)


def store(folder: str, names: dict[tuple[int, int], str]) -> None:
    """`names` is keyed by (pid, address), with pid 0 for the kernel's addresses."""
    places: dict[str, list[tuple[int, int]]] = {}
    for place, name in sorted(names.items()):
        places.setdefault(name, []).append(place)
    path = os.path.join(folder, _FILE)
    with open(f"{path}.draft", "w", encoding="utf-8") as file:
        json.dump({"version": VERSION, "symbols": places}, file, separators=(",", ":"))
    os.replace(f"{path}.draft", path)


def load(folder: str) -> Symbols:
    """A trace whose recorder was killed has no names."""
    path = os.path.join(folder, _FILE)
    try:
        with open(path, "rb") as file:
            document = json.load(file)
        if document["version"] != VERSION:
            raise Error(f"{path} has format version {document['version']}; upgrade pmutrace to read it")
        return Symbols({(pid, at): name for name, hits in document["symbols"].items() for pid, at in hits})
    except FileNotFoundError:
        return Symbols({})
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise Error(f"{path} is damaged ({error}); remove it to read the trace without symbols") from None
