"""The command line: find the command's module, run it, and turn its outcome into an exit status."""

from __future__ import annotations

import gc
import io
import os
import sys

from pmutrace import __version__
from pmutrace.errors import EXIT_ERROR, EXIT_FAULT, Error, UsageError, did_you_mean

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

# Each is a module here with `parser()` and `run(args) -> int`; "-" in its name is "_".
COMMANDS = {
    "list": "what this machine can count and trace",
    "explain": "what an event spec or a context means",
    "doctor": "what works here, why the rest does not, and the remedy",
    "stat": "count events while a command runs",
    "record": "trace a command, with counters on every event",
    "top": "a live table of the functions that move a counter",
    "trace": "system calls as they happen, with counters",
    "run": "start a C or C++ program so that sessions can record it",
    "config": "where pmutrace.h and the library to preload are",
    "view": "print a trace's events",
    "script": "print a trace's samples as perf script does",
    "report": "sum a trace's counters per span, function, thread or field",
    "diff": "compare two traces",
    "export": "convert traces to Perfetto, Parquet or folded stacks",
    "create": "create a session",
    "set-session": "choose the current session",
    "enable-channel": "create or enable a channel",
    "disable-channel": "disable channels",
    "enable-event": "record more events",
    "disable-event": "stop recording some events",
    "track": "record only some processes",
    "untrack": "stop recording some processes",
    "add-context": "add counters and other fields to events",
    "start": "start a session",
    "stop": "stop a session, leaving a whole trace",
    "snapshot": "save the newest events of a snapshot session",
    "rotate": "archive what a session has recorded so far",
    "enable-rotation": "rotate a session by time or by size",
    "disable-rotation": "stop rotating a session on schedule",
    "clear": "throw away what a session has recorded so far",
    "regenerate": "read the time of day, or list the processes, again",
    "metadata": "LTTng's old name for 'regenerate metadata'",
    "save": "write sessions' settings to files",
    "load": "make sessions from files that pmutrace or LTTng saved",
    "add-trigger": "act on sessions when an event comes, or a span is slow or costly",
    "list-triggers": "show the triggers, and what they have done",
    "remove-trigger": "end a trigger",
    "status": "show the current session",
    "destroy": "forget a session and keep its trace",
    "completion": "print the completion script for bash or zsh",
}
# LTTng's general options, and whether each takes a value. Most are about a daemon, and have no effect.
_GENERAL = {
    **dict.fromkeys(("-n", "--no-sessiond", "-q", "--quiet", "-v", "-vv", "-vvv", "--verbose"), False),
    **dict.fromkeys(("-m", "--mi", "-g", "--group", "--sessiond-path", "--relayd-path"), True),
}
_WRITES_ALL = ("utf-8", "surrogateescape")
_EXAMPLE = "pmutrace record -t perf:thread:page-faults -- python app.py && pmutrace report"


def load(command: str) -> ModuleType:
    # A module called `load` would take this function's place.
    name = f"pmutrace.cli.{'load_sessions' if command == 'load' else command.replace('-', '_')}"
    __import__(name)
    return sys.modules[name]


def warn(message: str) -> None:
    print(f"pmutrace: warning: {message}", file=sys.stderr)


def _help() -> str:
    rows = "".join(f"  {name:<17}{summary}\n" for name, summary in COMMANDS.items())
    usage = "pmutrace [--version] [--quiet] [--mi xml] COMMAND [--help] ..."
    return f"usage: {usage}\n\ncommands:\n{rows}\nexample:\n  {_EXAMPLE}"


def _dispatch(argv: list[str]) -> int:
    given = {}
    while argv:
        name, has_value, value = argv[0].partition("=")
        if name not in _GENERAL and _GENERAL.get(argv[0][:2]):
            name, has_value, value = argv[0][:2], "=", argv[0][2:]
        if name not in _GENERAL:
            break
        argv = argv[1:]
        if _GENERAL[name] and not has_value:
            if not argv:
                raise Error(f"{name} needs a value")
            value, *argv = argv
        given[name] = value
    if (form := given.get("--mi", given.get("-m"))) is not None and argv:
        if form.strip().lower() != "xml":
            raise Error(f"--mi takes only 'xml', not {form!r}")
        if not {"-h", "--help", "--list-options"} & set(argv):
            return load("mi").run(argv[0], lambda: _run(argv))  # type: ignore[no-any-return]
    if "-q" in given or "--quiet" in given:
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    return _run(argv)


def _print_version() -> None:
    print(f"pmutrace {__version__}")
    if mi := sys.modules.get("pmutrace.cli.mi"):
        major, minor, patch, *_ = __version__.split(".")
        numbers = {"string": __version__, "major": major, "minor": minor, "commit": "", "patchLevel": patch}
        about = {"name": "pmutrace", "description": "Counters on every event", "url": "", "license": "MIT"}
        mi.put(version=numbers | about)


def _run(argv: list[str]) -> int:
    if not argv:
        print(_help(), file=sys.stderr)
        return EXIT_ERROR
    command, *rest = argv
    if command in ("help", "version") and rest == ["--list-options"]:
        print("--help", "-h", "--list-options", sep="\n")
        return 0
    if command in ("--list-commands", "--list-options"):
        options = ("--version", "-V", "--help", "-h", *_GENERAL, "--list-options", "--list-commands")
        print(*(options if command == "--list-options" else (*COMMANDS, "help", "version")), sep="\n")
        return 0
    if command == "help" and rest:
        command, rest = rest[0], ["--help"]
    if command in ("-h", "--help", "help"):
        print(_help())
        return 0
    if command in ("-V", "--version", "version"):
        _print_version()
        return 0
    if command not in COMMANDS:
        from pmutrace.cli.perf_options import refuse_command

        refuse_command(command)
        what = "option" if command.startswith("-") else "command"
        hint = did_you_mean(command, COMMANDS) or "see 'pmutrace --help'"
        raise UsageError(f"unknown {what} {command!r}: {hint}")
    module = load(command)
    status: int = module.run(module.parser().parse_args(rest))
    return status


def program() -> int:
    """`main` for a process that does nothing else, with a fifth of the start-up taken out."""
    gc.set_threshold(100_000)  # Imports make many objects, and no garbage.
    import argparse

    argparse._ = str  # type: ignore[attr-defined]  # It would search for translations of each message.
    status = main(sys.argv[1:])
    gc.freeze()  # Or the interpreter collects them all on its way out.
    return status


def main(argv: list[str]) -> int:
    # A stream that the shell closed (>&-) is None. Its number stays taken, or a trace file could get it.
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    # UTF-8 with surrogateescape can write any text, and gives back the bytes of a path.
    if isinstance(out := sys.stdout, io.TextIOWrapper) and (out.encoding, out.errors) != _WRITES_ALL:
        out.reconfigure(errors="backslashreplace")
    try:
        status = _dispatch(argv)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader has seen enough. Python flushes stdout again at exit, so give it somewhere to go.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    except Error as error:
        print(f"pmutrace: {error}", file=sys.stderr)
        return error.exit_status
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        print(f"pmutrace: {place}{error.strerror or error}", file=sys.stderr)
        return EXIT_ERROR
    except Exception:
        import traceback

        traceback.print_exc()
        print("pmutrace: internal fault; please report it with the lines above", file=sys.stderr)
        return EXIT_FAULT
