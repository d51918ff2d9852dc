"""The folders where sessions post their user-domain plans, for programs to find.

A board holds one immutable file per run, and a page that programs map. The page's generation changes after
every posting, so a program compares one word per event and reads the files only when it has moved.
native/core/board.c is the programs' side.
"""

from __future__ import annotations

import os
import time

VARIABLE = "PMUTRACE_BOARDS"  # The boards of the `record` commands above this process, one a line.
POLL_SECONDS = 0.05  # How soon a program notices a new page.

_PAGE_VERSION = 1
_SUFFIX = ".run"


def page_path(place: str) -> str:
    return f"{place}/page"


def prepare(place: str) -> None:
    """Give a board its page. It is linked into place whole, since a short file would fault when mapped."""
    if os.path.exists(page_path(place)):
        return
    draft = f"{place}/.page-{os.urandom(8).hex()}"
    with open(draft, "wb") as file:
        os.fchmod(file.fileno(), 0o644)
        file.write(_PAGE_VERSION.to_bytes(8, "little") + bytes(4088))
    try:
        os.link(draft, page_path(place))
    except FileExistsError:
        pass
    finally:
        os.unlink(draft)
    # Programs that already run have yet to find the page: `wait_until_seen` reads its age from this file.
    with open(f"{place}/.created", "w"):
        pass


def wait_until_seen(place: str) -> None:
    try:
        age = time.time() - os.stat(f"{place}/.created").st_mtime
    except FileNotFoundError:
        return
    time.sleep(min(max(0, 1.2 * POLL_SECONDS - age), 1.2 * POLL_SECONDS))


def post(place: str, token: str, plan: bytes) -> None:
    post_quietly(place, token, plan)
    announce(place)


def post_quietly(place: str, token: str, plan: bytes) -> None:
    """For programs that start later. Those that run already need not look."""
    prepare(place)
    draft = f"{place}/.{token}{_SUFFIX}"
    with open(draft, "wb") as file:
        os.fchmod(file.fileno(), 0o644)
        file.write(plan)
    os.replace(draft, f"{place}/{token}{_SUFFIX}")


def withdraw(place: str, token: str) -> None:
    """Keep more programs from joining. Those that have joined leave when the run's ledger is sealed."""
    try:
        os.unlink(f"{place}/{token}{_SUFFIX}")
    except FileNotFoundError:
        pass


def announce(place: str) -> None:
    """Have the programs look at the board, and at their ledgers, at their next event."""
    try:
        with open(page_path(place), "r+b", buffering=0) as page:
            # A value that never repeats serves as well as a count, and needs no lock.
            os.pwrite(page.fileno(), time.monotonic_ns().to_bytes(8, "little"), 8)
    except FileNotFoundError:
        pass


def posted(place: str, token: str) -> bytes:
    """A run's plan, or nothing."""
    try:
        with open(f"{place}/{token}{_SUFFIX}", "rb") as file:
            return file.read()
    except FileNotFoundError:
        return b""
