"""Boards: the folders where recorders post their user-domain plans, for programs to find.

A board holds one plan file for each run, and one page that programs map. The page has a generation number,
which changes after every posting. A program compares that number on each event, and reads the files only when
it has changed. native/core/board.c is the programs' side.
"""

from __future__ import annotations

import os
import time

# The boards of the `record` commands that started this process, one on each line.
VARIABLE = "PMUTRACE_BOARDS"

_NOTICE_SECONDS = 0.05  # how soon a program notices a new page; a little more than the core's TICK_NS
_REALTIME_COARSE = 5
_PAGE_VERSION = 1
_SUFFIX = ".run"


def page_path(place: str) -> str:
    return f"{place}/page"


def prepare(place: str) -> None:
    """Create a board's page, if it has none.

    The page is written first and then linked into place. A program that mapped a short file would get SIGBUS.
    """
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
    # Running programs need some time to find the page. `wait_until_seen` takes the page's age from this file.
    with open(f"{place}/.created", "w"):
        pass


def wait_until_seen(place: str) -> None:
    """If the board's page is new, wait until running programs have had the time to find it."""
    try:
        created = os.stat(f"{place}/.created").st_mtime
    except FileNotFoundError:
        return
    # Programs go by a coarse clock, which can lag far behind in a virtual machine.
    while abs(time.clock_gettime(_REALTIME_COARSE) - created) < _NOTICE_SECONDS:
        time.sleep(0.005)


def post(place: str, token: str, plan: bytes) -> None:
    post_quietly(place, token, plan)
    announce(place)


def post_quietly(place: str, token: str, plan: bytes) -> None:
    """Post a plan without announcing it.

    Programs that start later see it, and running ones are not disturbed.
    """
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
    """Make the programs check the board, and their ledgers, at their next event."""
    try:
        with open(page_path(place), "r+b", buffering=0) as page:
            # The time serves as the generation. It never repeats, and unlike a count it needs no lock.
            os.pwrite(page.fileno(), time.monotonic_ns().to_bytes(8, "little"), 8)
    except FileNotFoundError:
        pass


def posted(place: str, token: str) -> bytes:
    """The plan that is posted for a run, or empty bytes if there is none."""
    try:
        with open(f"{place}/{token}{_SUFFIX}", "rb") as file:
            return file.read()
    except FileNotFoundError:
        return b""
