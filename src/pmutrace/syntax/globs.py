"""Compile a shell pattern, with the meaning that `fnmatch.fnmatchcase` gives it.

fnmatch itself cannot run in a private copy: it substitutes with a template, and for that the C part of `re`
looks for the program's module of that name.
"""

import re

_TOKEN = re.compile(r"\[(!?+)(\]?+[^\]]*)\]|.", re.DOTALL)
_MEMBER = re.compile(r"(.)(?:-(.))?", re.DOTALL)


def compile_glob(pattern: str) -> re.Pattern[str]:
    """An expression whose `match` accepts just the names that fit the pattern."""
    parts = [""]
    for token in _TOKEN.finditer(pattern):
        if token[0] == "*":
            parts.append("")
        elif token[2]:
            parts[-1] += _one_of(token[2], negated=bool(token[1]))
        else:
            parts[-1] += "." if token[0] == "?" else re.escape(token[0])
    # An atomic group matches each middle part at its first position only, so many stars cause no
    # backtracking.
    middle = "".join(f"(?>.*?{part})" for part in parts[1:-1])
    last = f".*{parts[-1]}" if len(parts) > 1 else ""
    return re.compile(rf"{parts[0]}{middle}{last}\Z", re.DOTALL)


def _one_of(members: str, negated: bool) -> str:
    ranges = [(low, high or low) for low, high in _MEMBER.findall(members)]
    text = "".join(f"{re.escape(low)}-{re.escape(high)}" for low, high in ranges if low <= high)
    if not text:
        return "." if negated else "(?!)"
    return f"[^{text}]" if negated else f"[{text}]"
