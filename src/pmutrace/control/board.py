"""The folders where sessions post their user-domain runs, for Python programs to find.

A board holds one immutable file per run, and a page that programs map. The page's generation changes after
every posting, so a program compares one word per event and reads the files only when it has moved.
"""

from __future__ import annotations

import os
import time

from pmutrace.control import home
from pmutrace.errors import Error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace.control.settings import Run

VARIABLE = "PMUTRACE_BOARDS"  # The boards of the `record` commands above this process, one a line.
POLL_SECONDS = 0.05  # How soon a program notices a new page.

_PAGE_VERSION = 1
_SUFFIX = ".run"


def places() -> list[str]:
    own = [home.private_path()] + [home.public_path()] * (os.geteuid() != 0)
    return list(dict.fromkeys([*filter(None, os.environ.get(VARIABLE, "").split("\n")), *own]))


def page_path(place: str) -> str:
    return f"{place}/page"


def runs(place: str) -> list[Run]:
    """The runs that this process must write now."""
    found = []
    try:
        status, uid = os.lstat(place), os.geteuid()
        shared = status.st_uid == 0 and bool(status.st_mode & 0o004)
        if shared and uid == 0:
            return []  # Root's programs are on root's private board.
        home.check(place, 0 if shared else uid, 0o022 if shared else 0o077)
        names = sorted(name for name in os.listdir(place) if name.endswith(_SUFFIX) and name[0] != ".")
    except (OSError, Error):
        return []
    for name in names:
        from pmutrace.control import settings, stored

        try:
            run: Run = stored.load(f"{place}/{name}", settings.Run)
            if run.scope.pids is not None and os.getpid() not in run.scope.pids:
                continue
            if shared:
                folder = f"{run.output}/ust/{uid}"
                os.stat(run.output)
                home.make_folder(folder, 0o700)
                home.check(folder, uid, 0o077)
        except (OSError, Error):
            continue
        found.append(run)
    return found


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


def post(place: str, run: Run) -> None:
    from pmutrace.control import stored

    prepare(place)
    stored.save(f"{place}/{run.token}{_SUFFIX}", run, 0o644)
    _announce(place)


def withdraw(place: str, token: str) -> None:
    try:
        os.unlink(f"{place}/{token}{_SUFFIX}")
    except FileNotFoundError:
        pass
    if os.path.exists(page_path(place)):
        _announce(place)


def _announce(place: str) -> None:
    # A value that never repeats serves as well as a count, and needs no lock.
    with open(page_path(place), "r+b", buffering=0) as page:
        os.pwrite(page.fileno(), time.monotonic_ns().to_bytes(8, "little"), 8)


def has(place: str, run: Run) -> bool:
    """Whether the run is posted, with just these settings."""
    from pmutrace.control import stored

    try:
        return bool(stored.load(f"{place}/{run.token}{_SUFFIX}", type(run)) == run)
    except (FileNotFoundError, Error):
        return False
