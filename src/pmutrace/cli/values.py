"""Parse the values of options."""

from __future__ import annotations

import re
from argparse import ArgumentTypeError

_MAX_CPU = 8191
_MAX_PID = 2**22
_MAX_STACK_SIZE = 1 << 16  # A perf record's size has 16 bits.
_DURATION = r"(\d{1,18})?(?:\.(\d{0,18}))? *(ns|us|\u00b5s|\u03bcs|ms|s|min|m|h)?"
_NANOSECONDS = {"ns": 1, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "min": 60 * 10**9, "h": 3600 * 10**9}
_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30}


def _whole(text: str, low: int, high: int, what: str) -> int:
    digits = text.strip()
    if not (digits.isdecimal() and len(digits) < 20 and low <= int(digits) <= high):
        raise ArgumentTypeError(f"{text!r} is not {what}")
    return int(digits)


def positive(text: str) -> int:
    return _whole(text, 1, 2**63 - 1, "a whole number above 0")


def natural(text: str) -> int:
    return _whole(text, 0, 2**63 - 1, "a whole number")


def frequency(text: str) -> int:
    """Samples per second, or "max" for the highest rate that the kernel allows."""
    if keyword(text) != "max":
        return positive(text)
    from pmutrace.sampling.plan import highest_frequency

    return highest_frequency()


def size(text: str) -> int:
    """A number of bytes. The suffixes k, M and G mean KiB, MiB and GiB."""
    number = text.strip().lower().removesuffix("b").removesuffix("i")
    unit = number[-1:] if number[-1:] in _UNITS else ""
    digits = number.removesuffix(unit)
    try:
        if text.strip().lower().startswith("0x"):
            digits = str(int(text.strip().rstrip("kKmMgG"), 16))
        return _whole(digits, 0, 2**50 // _UNITS[unit], "") * _UNITS[unit]
    except (ArgumentTypeError, ValueError):
        raise ArgumentTypeError(f"{text!r} is not a size, such as 4096, 512k or 8M") from None


def duration(text: str, bare_unit: str | None = None) -> int:
    """A time in ns, from a number and its unit. A number with no unit is in `bare_unit`, if that is given."""
    found = re.fullmatch(_DURATION, text.strip().lower())
    if found and (found[1] or found[2]):
        fraction = found[2] or ""
        number, unit = int((found[1] or "") + fraction), found[3] or bare_unit
        nanoseconds: int = number * _NANOSECONDS.get(unit or "", 1000) // 10 ** len(fraction)
        if (unit or not number) and nanoseconds < 2**63:
            return nanoseconds
    raise ArgumentTypeError(f"{text!r} is not a time with its unit, such as 500us, 20ms or 1.5s")


def microseconds(text: str) -> int:
    """A time in microseconds, from LTTng's form: a whole number, alone or with us, ms, s, m or h."""
    digits = (word := text.strip().lower()).rstrip("usmh")
    unit = {"": 1, "us": 1, "ms": 10**3, "s": 10**6, "m": 6 * 10**7, "h": 36 * 10**8}.get(word[len(digits) :])
    what = "a time, such as 200ms, 30s or 5m"
    if not unit or not digits.strip().isdecimal():
        raise ArgumentTypeError(f"{text!r} is not {what}")
    return _whole(digits, 0, 2**62 // unit, what) * unit


def keyword(text: str) -> str:
    return text.strip().lower()


def name(text: str) -> str:
    if not text.strip():
        raise ArgumentTypeError(f"{text!r} is no name")
    return text.strip()


def names(text: str) -> tuple[str, ...]:
    """A comma-separated list. A backslash makes the next comma part of a name."""
    words = (word.strip().replace("\0", ",") for word in text.replace("\\,", "\0").split(","))
    found = tuple(dict.fromkeys(filter(None, words)))
    if not found:
        raise ArgumentTypeError(f"{text!r} names nothing")
    return found


def pids(text: str) -> tuple[int, ...]:
    return tuple(_whole(word, 1, _MAX_PID, "a pid") for word in names(",".join(text.split())))


def cpus(text: str) -> tuple[int, ...]:
    found: set[int] = set()
    for part in names(text):
        ends = [_whole(end, 0, _MAX_CPU, "a CPU's number") for end in part.split("-", 1)]
        if ends != sorted(ends):
            raise ArgumentTypeError(f"the range {part!r} runs backwards")
        found.update(range(ends[0], ends[-1] + 1))
    return tuple(sorted(found))


def call_graph(text: str) -> tuple[str, int]:
    """Parse --call-graph into the method and the bytes of stack to copy. A size of 0 means the default."""
    method, _, given = (part.strip() for part in text.lower().partition(","))
    if method not in ("fp", "dwarf") or (given and method == "fp"):
        raise ArgumentTypeError(f"give fp or dwarf, or dwarf with a size such as dwarf,16k; not {text!r}")
    if given and not 0 < size(given) <= _MAX_STACK_SIZE:
        raise ArgumentTypeError(f"the size of a stack's copy must be from 1 to 64k, not {given!r}")
    return method, size(given) if given else 0
