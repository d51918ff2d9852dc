"""The options that LTTng's session commands have in common."""

from __future__ import annotations

import argparse
import os
import sys

from pmutrace.cli import warn
from pmutrace.cli.arguments import Parser
from pmutrace.cli.list_options import ListOptions
from pmutrace.control.settings import KERNEL, USER
from pmutrace.errors import Error
from pmutrace.session import output, state
from pmutrace.session.state import Session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# How LTTng's messages name the domains.
TITLES = {KERNEL: "kernel", USER: "UST"}
CAPITALIZED_TITLES = {KERNEL: "Kernel", USER: "UST"}
NO_JAVA = "there is no Java domain; -p records Python's logging"
NO_NETWORK = "there is no relay daemon; write to a folder, and copy what 'rotate' archives"


class Refuse(argparse.Action):
    """An option of LTTng's that is not supported. `const` is the reason."""

    def __call__(self, parser: object, namespace: object, values: object, option: object = None) -> None:
        raise Error(f"LTTng's {option} is not supported: {self.const}")


class _Print(argparse.Action):
    def __call__(self, *_: object, **__: object) -> None:
        print(self.const)
        sys.exit(0)


class SessionParser(Parser):
    def __init__(self, command: str, example: str, *, notes: str = "") -> None:
        super().__init__(command, example, notes=notes)
        self.add_argument("--list-options", action=ListOptions, nargs=0, help="list these options")

    def parse_args(self, args: Any) -> Any:  # type: ignore[override]
        """Accept options between the positional arguments too, as LTTng does."""
        if sum(not action.option_strings for action in self._actions) > 1:
            return self.parse_intermixed_args(args)
        return super().parse_args(args)

    def add_session_option(self) -> None:
        self.add_argument("-s", "--session", metavar="NAME", help="the session (default: the current one)")

    def add_session_argument(self) -> None:
        self.add_argument(
            "session", metavar="SESSION", nargs="?", help="the session (default: the current one)"
        )

    def add_session_or_all(self) -> None:
        self.add_session_argument()
        self.add_argument("-a", "--all", action="store_true", help="all your sessions")

    def add_no_wait(self) -> None:
        self.add_argument("-n", "--no-wait", action="store_true", help="no effect: the command always waits")

    def add_domains(self, *, python: bool = False) -> None:
        self.add_argument("-k", "--kernel", action="store_true", help="the kernel domain")
        self.add_argument("-u", "--userspace", action="store_true", help="the user domain: Python, C and C++")
        if python:
            self.add_argument("-p", "--python", action="store_true", help="records of Python's logging")
        self.refuse(NO_JAVA, "-j", "--jul", "-l", "--log4j")

    def add_owner(self) -> None:
        self.add_argument("--owner-uid", metavar="UID", type=_own_uid, help="only your own uid is accepted")

    def add_actions(self, *names: str) -> None:
        self.add_argument("action", metavar="|".join(names))
        text = "list the actions"
        self.add_argument("--list-commands", action=_Print, const="\n".join(names), nargs=0, help=text)

    def refuse(self, reason: str, *flags: str) -> None:
        self.add_argument(*flags, action=Refuse, const=reason, nargs="?", help=argparse.SUPPRESS)


def _own_uid(text: str) -> None:
    if text.strip() != str(os.geteuid()):
        raise Error("--owner-uid is not supported for another user, as no daemon is shared: run this as them")


def chosen_sessions(args: argparse.Namespace) -> list[str]:
    """The names of the sessions that the options of `add_session_or_all` choose."""
    if args.all and args.session:
        raise Error("give either a session or --all")
    return state.names() if args.all else [state.chosen_name(args.session)]


def domain_of(args: argparse.Namespace, *, kernel_wins: bool = False) -> str:
    chosen = args.kernel + args.userspace + getattr(args, "python", False)
    flags = "-k, -u or -p" if hasattr(args, "python") else "-k or -u"
    if chosen > 1 and kernel_wins:
        warn("both -k and -u were given: using the kernel domain")
    elif chosen != 1:
        raise Error(f"choose one domain: {flags}")
    return KERNEL if args.kernel else USER


def store(old: Session, new: Session) -> None:
    """Store a session's new settings. If it is recording, also apply them."""
    if not new.active:
        state.save(new)
        return
    from pmutrace.session import lifecycle

    for warning in lifecycle.change(old, new):
        warn(warning)


def local_folder(url: str) -> str:
    if "://" in url and not url.startswith("file://"):
        raise Error(f"{url} is not supported: {NO_NETWORK}")
    return output.absolute(url.removeprefix("file://"))
