"""Make Python processes that already run join a recording of calls.

From CPython 3.14 on, `sys.remote_exec` asks another process to run a script. The process does so when its
main thread next runs Python code, and it prints an error if the file is gone by then. So the script is kept
until the process has answered or ended.
"""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from pmutrace.agent import files
from pmutrace.control import home
from pmutrace.control.ledger import printable
from pmutrace.errors import Error
from pmutrace.session import supervise
from pmutrace.symbols import cpython

ANSWER_SECONDS = 5
_FIRST_MINOR = 14
_POLL_SECONDS = 0.01
_GRACE_SECONDS = 2  # Extra time for a process that began to run the script just before the deadline.
_SCRIPT = re.compile(r"enter-(\d+)-\w+\.(py|reply)")
_TRACER = rb"_native[/.](tracer|preload)\.|/libpmutrace"
_PACKAGE = Path(os.path.abspath(files.__file__)).parent.parent
_REMOTE_EXEC = "import sys; sys.remote_exec(int(sys.argv[1]), sys.argv[2])"
_INSTEAD = "start it under 'pmutrace record --calls', or sample it with 'record -g -p {pid}'"


class _Invitation:
    """A script that one process has been asked to run, and the file for its answer."""

    def __init__(self, pid: int, minor: int, token: str) -> None:
        self._pid, self._owner = pid, _owner(pid)
        if self._owner[0] != os.geteuid() and not home.is_root():
            raise Error("it is another user's: record as that user, or as root")
        board = home.private() if self._owner[0] == os.geteuid() else home.public()
        _sweep(board)
        self._script, self._reply = (Path(f"{board}/enter-{pid}-{token}.{end}") for end in ("py", "reply"))
        self.deadline = time.monotonic() + ANSWER_SECONDS
        try:
            self._write(board)
            self._send(minor)
        except (Error, OSError):
            self._script.unlink(missing_ok=True)
            self._reply.unlink(missing_ok=True)
            raise

    def answer(self) -> str | None:
        with open(self._reply, "rb") as file:
            text, end, _ = file.read(4096).partition(b"\0")
        return printable(text) if end else None

    def is_settled(self) -> bool:
        is_late = time.monotonic() > self.deadline + _GRACE_SECONDS
        return self.answer() is not None or is_late or not supervise.is_running(self._pid)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if self.answer() is not None or not supervise.is_running(self._pid):
                self._script.unlink()
            self._reply.unlink()

    def _write(self, board: str) -> None:
        arguments = (str(_PACKAGE), os.fsencode(board), str(self._reply), self.deadline)
        # `enter` returns the signals that interrupted it, and this line sends them again. They must be
        # handled in the program's code, not in the script. CPython checks for signals after every plain call,
        # but not after a call that an unpacking makes.
        call = f"[*_] = map(sys.modules['_thread'].interrupt_main, enter(*{arguments!a}))\n"
        self._script.write_text((_PACKAGE / "agent/boot/entry.py").read_text() + call)
        self._script.chmod(0o644)
        self._reply.touch(0o600)
        if self._owner[0] != os.geteuid():
            os.chown(self._reply, *self._owner)
        seen = Path(f"/proc/{self._pid}/root{self._script}")
        if not (seen.exists() and seen.samefile(self._script)):
            raise Error(f"it cannot see {board}: run pmutrace inside its container, or share that folder")

    def _send(self, minor: int) -> None:
        """Ask the process to run the script.

        Only a Python of the same version can ask. If ours is not, run the process's own interpreter, as its
        user.
        """
        if minor == sys.version_info.minor and _is_free_threaded(self._pid) == ("t" in sys.abiflags):
            try:
                getattr(sys, "remote_exec")(self._pid, str(self._script))  # noqa: B009
                return
            except (RuntimeError, OSError, AttributeError) as error:
                raise _refused(str(error)) from None
        program = os.readlink(f"/proc/{self._pid}/exe")
        is_here = os.path.exists(program) and os.path.samefile(program, f"/proc/{self._pid}/exe")
        if not (is_here and os.path.basename(program).startswith("python")):
            raise Error(f"only a Python 3.{minor} can enter it: run pmutrace with one")
        is_other = self._owner[0] != os.geteuid()
        try:
            done = subprocess.run(
                [program, "-I", "-S", "-c", _REMOTE_EXEC, str(self._pid), self._script],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=4 * ANSWER_SECONDS,
                cwd="/",
                env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
                user=self._owner[0] if is_other else None,
                group=self._owner[1] if is_other else None,
                extra_groups=() if is_other else None,
            )
        except subprocess.TimeoutExpired:
            raise Error(f"{program} did not start: run pmutrace with a Python 3.{minor}") from None
        if done.returncode:
            raise _refused(printable(done.stderr.strip().rpartition(b"\n")[2]), minor if is_other else 0)


class Entries:
    """The processes that `record -p PIDS --calls` names.

    `warn` is called once for each that does not join.
    """

    def __init__(self, token: str, warn: Callable[[str], None]) -> None:
        self._token, self._warn = token, warn
        self._invited: dict[int, _Invitation] = {}
        # Processes that could not be invited, with the reason. They have pmutrace loaded, so they may still
        # join by themselves.
        self._not_invited: dict[int, str] = {}
        self._has_joined = False

    @property
    def none_can_join(self) -> bool:
        return not (self._invited or self._not_invited or self._has_joined)

    def invite(self, pids: Iterable[int]) -> None:
        pids = tuple(pids)
        for pid in pids:
            try:
                self._invited[pid] = _Invitation(pid, _minor_version(pid), self._token)
            except (Error, OSError) as error:
                cause = _cause(error) if supervise.is_running(pid) else "it has ended"
                if _has_mapped(pid, _TRACER):
                    self._not_invited[pid] = cause
                else:
                    self._warn_not_joined(pid, cause)
            if children := [str(child) for child in _children(pid) if child not in (*pids, os.getpid())]:
                self._warn(f"the running children of process {pid} do not join: add -p {','.join(children)}")

    def wait(self, seconds: float) -> None:
        """Wait until all invited processes have answered, or for `seconds` at most."""
        end = time.monotonic() + seconds
        while self._invited:
            for pid in [pid for pid, invitation in self._invited.items() if invitation.is_settled()]:
                self._settle(pid)
            if time.monotonic() > end:
                return
            time.sleep(_POLL_SECONDS)

    def finish(self, has_written: Callable[[int], bool]) -> bool:
        """Warn of the processes that are still not recorded. Returns whether any process joined.

        Call this before the run ends. `has_written` tells whether a process has written to the trace.
        """
        for pid in list(self._invited):
            self._settle(pid)
        for pid, cause in self._not_invited.items():
            if _has_mapped(pid, self._token.encode()) or has_written(pid):
                self._has_joined = True
            else:
                waited = (
                    "it has pmutrace, which follows calls only from its next span, tracepoint or log record"
                )
                self._warn(f"no call of process {pid} was recorded: {waited}, and {cause}")
        return self._has_joined

    def close(self) -> None:
        while self._invited:
            self._invited.popitem()[1].close()

    def _settle(self, pid: int) -> None:
        """Stop waiting for an invited process, and warn if it did not join."""
        invitation = self._invited.pop(pid)
        answer = invitation.answer()
        invitation.close()
        if answer == "joined" or _has_mapped(pid, self._token.encode()):
            self._has_joined = True
        elif answer:
            self._warn_not_joined(pid, f"{answer}; install pmutrace for that interpreter, and record again")
        elif supervise.is_running(pid):
            self._warn_not_joined(
                pid,
                f"it did not answer, as its main thread ran no Python code in time "
                f"(at most {ANSWER_SECONDS} s); "
                f"give it work, such as a request, or see where it waits with 'record --off-cpu -p {pid}'",
            )
        else:
            self._warn_not_joined(pid, "it has ended")

    def _warn_not_joined(self, pid: int, cause: str) -> None:
        self._warn(f"process {pid} did not join, so its calls are not recorded: {cause}")


def _minor_version(pid: int) -> int:
    """The minor version of the process's Python. Raises Error if the process cannot be entered."""
    instead = _INSTEAD.format(pid=pid)
    try:
        runtime = cpython.find(pid)
    except cpython.Unsupported:
        raise Error(
            f"pmutrace does not know its version of Python; it can enter 3.{_FIRST_MINOR} and 3.15"
        ) from None
    if runtime is None:
        raise Error(f"it is no Python program; {instead}")
    if runtime.minor < _FIRST_MINOR:
        raise Error(
            f"it runs Python 3.{runtime.minor}, and only 3.{_FIRST_MINOR} and later can be entered; {instead}"
        )
    return runtime.minor


def _is_free_threaded(pid: int) -> bool:
    runtime = cpython.find(pid)
    return bool(runtime and runtime.offsets.code_bytecodes)


def _cause(error: Exception) -> str:
    if isinstance(error, PermissionError):
        return "this user may not trace it; record as root"
    if isinstance(error, OSError):
        return error.strerror or ""
    return str(error)


def _refused(cause: str, minor: int = 0) -> Error:
    if "not enabled" in cause or "disabled" in cause:
        return Error(
            "it refuses entry; start it without PYTHON_DISABLE_REMOTE_DEBUG or -X disable-remote-debug"
        )
    remedy = f"run pmutrace with a Python 3.{minor}" if minor else "start it under 'pmutrace record --calls'"
    return Error(f"sys.remote_exec failed ({cause}); {remedy}")


def _owner(pid: int) -> tuple[int, int]:
    """The effective user and group."""
    uid, gid = re.findall(rb"(?m)^[UG]id:\s+\d+\s+(\d+)", Path(f"/proc/{pid}/status").read_bytes())
    return int(uid), int(gid)


def _has_mapped(pid: int, pattern: bytes) -> bool:
    """Whether the process has mapped a file whose path matches the pattern."""
    with contextlib.suppress(OSError):
        return bool(re.search(pattern, Path(f"/proc/{pid}/maps").read_bytes()))
    return False


def _children(pid: int) -> list[int]:
    """The children that run the same program as their parent, as a server's workers do."""
    found = []
    with contextlib.suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            found += [int(each) for each in listing.read_text().split() if _is_same_program(pid, each)]
    return sorted(found)


def _is_same_program(pid: int, other: str) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samefile(f"/proc/{pid}/exe", f"/proc/{other}/exe")
    return False


def _sweep(folder: str) -> None:
    """Remove the scripts of processes that ended and never answered."""
    for found in filter(None, map(_SCRIPT.fullmatch, os.listdir(folder))):
        if not supervise.is_running(int(found[1])):
            Path(folder, found[0]).unlink(missing_ok=True)
