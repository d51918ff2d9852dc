"""The processes, users and groups that a session records. --pid and --vpid change the same set."""

from __future__ import annotations

import grp
import pwd

from pmutrace.control.settings import KERNEL, Scope, Tracker
from pmutrace.errors import Error
from pmutrace.session.state import Session

IDS = ("uid", "vuid", "gid", "vgid")
MAX_IDS = 32


def id_of(attribute: str, word: str) -> int:
    if word.isdecimal() and len(word) < 11 and int(word) < 2**32:
        return int(word)
    try:
        if "uid" in attribute:
            return pwd.getpwnam(word).pw_uid
        if "gid" in attribute:
            return grp.getgrnam(word).gr_gid
    except (KeyError, ValueError):
        pass
    what = {"uid": "user", "gid": "group", "pid": "process"}[attribute.removeprefix("v")]
    raise Error(f"no {what} is called {word!r}")


def tracked(session: Session, domain: str, attribute: str) -> tuple[int, ...] | None:
    """The tracked ids of an attribute, or None if all are tracked."""
    if attribute not in IDS:
        return session.scope(domain).pids
    return next((each.ids for each in session.trackers if each[:2] == (domain, attribute)), None)


def with_tracked(session: Session, domain: str, attribute: str, ids: tuple[int, ...] | None) -> Session:
    if attribute not in IDS:
        scope = Scope(ids)
        return (
            session._replace(kernel_scope=scope) if domain == KERNEL else session._replace(user_scope=scope)
        )
    if domain != KERNEL and not attribute.startswith("v"):
        raise Error(f"--{attribute} is for the kernel domain: use --v{attribute}")
    if len(ids or ()) > MAX_IDS:
        raise Error(f"up to {MAX_IDS} ids can be tracked with --{attribute}")
    others = tuple(each for each in session.trackers if each[:2] != (domain, attribute))
    return session._replace(trackers=others if ids is None else (*others, Tracker(domain, attribute, ids)))
