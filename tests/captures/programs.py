"""Record small Python programs as root, and read their stacks."""

import os
import sys
import textwrap
from pathlib import Path

import pmutrace as library

from support import pmutrace

FULL_SIZE = os.environ.get("PMUTRACE_PROOFS") == "1"
SYSTEM_PYTHON = "/usr/bin/python3"  # Debian's is stripped, and has no libpython.
PYTHONS = [SYSTEM_PYTHON, sys.executable, *map(str, sorted(Path("/opt/py").glob("3.*/bin/python3")))]
MARKS = {"[cut]", "[broken]"}
# The programs call getpgid, which nothing else calls, with a number that says what the stack must be.
MARKER = "syscall_entry_getpgid"
PRELUDE = """\
import os
def mark(number):
    try: os.getpgid(5_000_000 + number)
    except OSError: pass
"""


def script(folder, source):
    (folder / "app.py").write_text(PRELUDE + textwrap.dedent(source))
    return folder / "app.py"


def line_of(folder, text):
    [number] = [at for at, line in enumerate((folder / "app.py").read_text().splitlines(), 1) if text in line]
    return number


def record(folder, source, *options, interpreter=SYSTEM_PYTHON, prefix=()):
    """Returns the summary."""
    command = [*prefix, interpreter, "-IS", script(folder, source)]
    return pmutrace("record", "-o", folder / "t", *options, "--", *command, timeout=3600).stderr


def events(folder, name):
    return [event for event in library.open_trace(folder / "t") if event.name == name]


def marked(folder):
    """Each marker's number, with the Python frames that called `mark`."""
    found = []
    for event in events(folder, MARKER):
        frames = python(event)
        assert frames[0]["name"] == "mark"
        found.append((event["pid"] - 5_000_000, frames[1:]))
    return found


def python(event):
    return [frame for frame in event.stack if frame["kind"] == "python"]


def names(frames):
    return [frame["name"] for frame in frames]
