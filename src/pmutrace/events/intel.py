"""Give perf's spelling for an event that is spelt as in Intel's own metric files."""

from __future__ import annotations

import re

_TERMS = {"c": "cmask", "e": "edge", "i": "inv", "u": "umask", "eq": "eq", "amt": "any"}
_MODES = {"sup": "k", "user": "u", "retire_latency": "R", "perf_metrics": ""}
_TOPDOWN = {
    "retiring": "retiring",
    "bad_speculation": "bad-spec",
    "frontend_bound": "fe-bound",
    "backend_bound": "be-bound",
    "heavy_operations": "heavy-ops",
    "branch_mispredicts": "br-mispredict",
    "fetch_latency": "fetch-lat",
    "memory_bound": "mem-bound",
}


def respelt(spec: str) -> str:
    """The spec as perf writes it, which is the same text if nothing in it is Intel's spelling."""
    return re.sub(r"(?<![\w.])(\w+\.[\w.]+)((?::[\w=]+)*)", _event, spec)


def _event(match: re.Match[str]) -> str:
    name, terms, letters = match[1], [], ""
    family, _, member = name.lower().partition(".")
    if family == "perf_metrics" and member in _TOPDOWN:
        name = f"topdown-{_TOPDOWN[member]}"
    for suffix in match[2].lower().split(":")[1:]:
        if suffix in _MODES:
            letters += _MODES[suffix]
            name = "slots" if (name.lower(), suffix) == ("topdown.slots", "perf_metrics") else name
        elif term := re.fullmatch(r"(c|e|i|u|eq|amt)(\d+|0x[\da-f]+)", suffix):
            terms.append(f"{_TERMS[term[1]]}={term[2]}")
        else:
            return match[0]
    if terms:
        return f"{name}/{','.join(terms)}/{letters}"
    return f"{name}:{letters}" if letters else name
