"""Tell when `--by` means a line, a file or a module of the stacks."""

from __future__ import annotations

from pmutrace.analysis.plan import Plan
from pmutrace.errors import Error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace.analysis.rows import Row
    from pmutrace.trace.reader import Reader

_PREFIX = "frame:"
_WORDS = {"line": "line", "file": "file", "module": "module"}
_PERFS_WORDS = {"srcline": "line", "srcfile": "file", "dso": "module"}


def choose(trace: Reader, by: str) -> tuple[str, list[str]]:
    """Return "line", "file", "module" or "", and notes. If the trace has a field of that name, it wins."""
    typed = by.replace(" ", "").lower()
    word = typed.removeprefix(_PREFIX)
    if not (chosen := (_WORDS | _PERFS_WORDS).get(word)):
        if word != typed:
            raise Error(f"cannot group by {by.strip()!r}: choose frame:line, frame:file or frame:module")
        return "", []
    if word == typed and any(
        f.name.lower().strip("_") == word for each in trace.classes for f in each.fields
    ):
        return "", [
            f"{word} is a field of this trace's events; for the stacks' {chosen}s, give --by frame:{chosen}"
        ]
    if not any(Plan(trace.parts[each.part], [each], "name").has_stacks for each in trace.classes):
        raise Error(
            f"no event in {trace.path} has a field or context {word!r}, and none has a stack: record with -g"
        )
    return chosen, []


def remarks(by_frame: str, rows: list[Row]) -> list[str]:
    if by_frame in ("line", "file") and rows and not any(row.site and row.site.file for row in rows):
        return [
            "no frame has a line: Python needs record -g, and root for any event but cpu-clock and "
            "task-clock; native code needs the compiler's -g and "
            "pip install 'pmutrace[debuginfo]' before recording"
        ]
    return []
