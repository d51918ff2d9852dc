"""Rewrite a filter from perf's spelling to LTTng's. A filter in LTTng's spelling stays as it is."""

from __future__ import annotations

import re

from pmutrace.errors import Error
from pmutrace.kernel import formats
from pmutrace.kernel.tracepoints import SCHED_FIELDS
from pmutrace.syntax.filter import MAX_LENGTH

# The fields that the kernel's own filters have for every event.
_COMMON = {
    **dict.fromkeys(("COMM", "common_comm"), "$ctx.procname"),
    **dict.fromkeys(("CPU", "common_cpu"), "$ctx.cpu_id"),
    "common_pid": "$ctx.tid",
}
_UNLESS_A_FIELD = {"comm": "$ctx.procname", "cpu": "$ctx.cpu_id"}
_COMPARISON = re.compile(
    r"""(?x) "(?:[^"\\]|\\.)*"
    | (?<![\w.$:]) (?P<name>[A-Za-z_]\w*) \s* (?P<operator>[=!<>]=|[<>~]|&(?!&)) \s*
      (?P<value>"(?:[^"\\]|\\.)*" | '[^']*' | [^\s()&|"'<>=!]+)"""
)


def as_ours(text: str, spec: str) -> str:
    """The filter in LTTng's spelling. `spec` names the events that it is for."""
    if len(text) > MAX_LENGTH:
        return text
    fields = _fields(spec)
    return _COMPARISON.sub(lambda match: _comparison(match, fields), text)


def _fields(spec: str) -> set[str] | None:
    """The field names of a tracepoint that is written as SUBSYSTEM:NAME. None for any other spec."""
    if not (match := re.fullmatch(r"(\w+):(\w+)", spec.strip())):
        return None
    try:
        names = {field.name for field in formats.read(*match.groups()).fields}
    except (Error, OSError):
        return None  # The recorder will report the error.
    return names | {SCHED_FIELDS.get(name, name) for name in names}


def _comparison(match: re.Match[str], fields: set[str] | None) -> str:
    name, operator, value = match.groups()
    if not name:
        return match[0]
    is_bare = value[0] not in "\"'$"
    is_word = (
        is_bare and name.lower().endswith("comm") and not (value in (fields or ()) or value.endswith("_comm"))
    )
    if value[0] == "'" or (is_bare and operator == "~") or is_word:
        value = '"' + value.strip("'").replace("\\", "\\\\").replace('"', '\\"') + '"'
    if operator == "~":
        if "?" in value or "[" in value:
            raise Error(f"bad filter: of perf's wildcards only '*' is supported, and {value} has others")
        operator, value = ("!=", f'"{value[2:]}') if value.startswith('"!') else ("==", value)
    if fields is not None and name not in fields:
        name = _UNLESS_A_FIELD.get(name, name)
    found = _COMMON.get(name, name), operator, value
    return match[0] if found == match.groups() else " ".join(found)
