"""The command line's entry point, which runs a command's module and turns its outcome into an exit status."""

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

# Each command is a module in this package, with `parser()` and `run(args) -> int`. A "-" in the command's
# name is "_" in the module's.
COMMANDS = {
    "list": "list what this machine can count and trace",
    "explain": "show what an event spec or a context means",
    "doctor": "check what works here, and say how to fix what does not",
    "stat": "count events while a command runs",
    "record": "trace a command, with counters on every event",
    "top": "show a live table of the functions that count the most",
    "trace": "print system calls as they happen, with counters",
    "run": "start a C or C++ program so that sessions can record it",
    "config": "print where pmutrace.h and the library to preload are",
    "view": "print a trace's events",
    "script": "print a trace's samples as perf script does",
    "report": "sum a trace's counters per span, function, thread or field",
    "diff": "compare two traces",
    "export": "convert traces to Perfetto, Parquet, pprof or folded stacks",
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
    "stop": "stop a session, and finish its trace",
    "snapshot": "save the newest events of a snapshot session",
    "rotate": "archive what a session has recorded so far",
    "enable-rotation": "rotate a session by time or by size",
    "disable-rotation": "stop rotating a session on schedule",
    "clear": "discard what a session has recorded so far",
    "regenerate": "correct a trace's time of day, or list its processes again",
    "metadata": "LTTng's old name for 'regenerate metadata'",
    "save": "write sessions' settings to files",
    "load": "make sessions from files that pmutrace or LTTng saved",
    "add-trigger": "act on sessions after an event, or a slow or costly span",
    "list-triggers": "show the triggers, and what they have done",
    "remove-trigger": "remove a trigger",
    "status": "show the current session",
    "destroy": "forget a session and keep its trace",
    "completion": "print the completion script for bash or zsh",
}
# LTTng's general options, and whether each takes a value. Most are about a daemon, and have no effect.
_GENERAL = {
    **dict.fromkeys(("-n", "--no-sessiond", "-q", "--quiet", "-v", "-vv", "-vvv", "--verbose"), False),
    **dict.fromkeys(("-m", "--mi", "-g", "--group", "--sessiond-path", "--relayd-path"), True),
}
_LOSSLESS_ENCODING = ("utf-8", "surrogateescape")
_EXAMPLE = "pmutrace record -t perf:thread:page-faults -- python app.py && pmutrace report"


def load(command: str) -> ModuleType:
    # `import pmutrace.cli.load` would replace this function with the module, so that one has another name.
    name = f"pmutrace.cli.{'load_sessions' if command == 'load' else command.replace('-', '_')}"
    __import__(name)
    return sys.modules[name]


def warn(message: str) -> None:
    print(f"pmutrace: warning: {message}", file=sys.stderr)


def _help() -> str:
    rows = "".join(f"  {name:<17}{summary}\n" for name, summary in COMMANDS.items())
    usage = "pmutrace [--version] [--quiet] [--mi xml] COMMAND [--help] ..."
    return f"usage: {usage}\n\ncommands:\n{rows}\nexample:\n  {_EXAMPLE}"


def _take_general_options(argv: list[str]) -> tuple[dict[str, str], list[str]]:
    """Split the arguments into the options before the command, and the rest."""
    given = {}
    while argv:
        name, has_value, value = argv[0].partition("=")
        if name not in _GENERAL and _GENERAL.get(argv[0][:2]):  # A joined value, as in -mxml.
            name, has_value, value = argv[0][:2], "=", argv[0][2:]
        if name not in _GENERAL:
            break
        argv = argv[1:]
        if _GENERAL[name] and not has_value:
            if not argv:
                raise Error(f"{name} needs a value")
            value, *argv = argv
        given[name] = value
    return given, argv


def _dispatch(argv: list[str]) -> int:
    given, argv = _take_general_options(argv)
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
    """Like `main`, but faster to start and to exit.

    It changes global settings, so it must own the process.
    """
    # Imports create many objects but no garbage, so collecting early is wasted time.
    gc.set_threshold(100_000)
    import argparse

    # Otherwise argparse searches the disk for a translation of each of its messages.
    argparse._ = str  # type: ignore[attr-defined]
    status = main(sys.argv[1:])
    gc.freeze()  # This saves a full collection at exit.
    return status


def main(argv: list[str]) -> int:
    # A stream that the shell closed (>&-) is None. Open something in its place, or else a trace file could
    # get its descriptor.
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    # UTF-8 with surrogateescape can write any path. With any other setting, escape what cannot be encoded.
    if isinstance(out := sys.stdout, io.TextIOWrapper) and (out.encoding, out.errors) != _LOSSLESS_ENCODING:
        out.reconfigure(errors="backslashreplace")
    try:
        status = _dispatch(argv)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader has closed the pipe, as `head` does. Python flushes stdout again at exit, and that must
        # not fail.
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
