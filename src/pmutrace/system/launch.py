"""Start a command in two steps: fork it now, and let it run once its counters are in place."""

from __future__ import annotations

# The signal module would import enum, which costs more than the fork.
import _signal  # type: ignore[import-not-found]
import errno
import os

from pmutrace.errors import Error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from pwd import struct_passwd
    from typing import NoReturn

_NOT_RUN = 127
_COERCED_LOCALES = ("C.UTF-8", "C.utf8", "UTF-8")
# The file itself was found, so these errors from exec are about its contents.
_HINTS = {
    errno.ENOENT: "; its interpreter is missing, or its '#!' line ends in a carriage return",
    errno.ENOEXEC: "; a script needs a '#!' line",
}


def find_program(name: str) -> str:
    """The file that a shell would run for `name`."""
    places = [name] if "/" in name else [os.path.join(folder, name) for folder in os.get_exec_path()]
    found = [place for place in places if os.path.isfile(place)]
    for place in found:
        if os.access(place, os.X_OK, effective_ids=True):
            return place
    cause = f"{found[0]} is not executable" if found else "command not found"
    raise Error(f"cannot run {name!r}: {cause}")


def given_environment() -> dict[str, str]:
    """Our environment, without the LC_CTYPE that Python gives itself in the C locale."""
    environment = dict(os.environ)
    if environment.get("LC_CTYPE") in _COERCED_LOCALES:
        try:
            with open("/proc/self/environ", "rb") as file:
                given = dict(os.fsdecode(entry).partition("=")[::2] for entry in file.read().split(b"\0"))
        except OSError:  # An interpreter with capabilities of its own may not read it.
            return environment
        del environment["LC_CTYPE"]
        environment |= {name: value for name, value in given.items() if name == "LC_CTYPE"}
    return environment


def replace_process(argv: Sequence[str], env: Mapping[str, str]) -> NoReturn:
    """Replace this process with a command, which keeps this pid."""
    program = find_program(argv[0])
    _restore_signals()
    try:
        os.execve(program, list(argv), env)
    except OSError as error:
        raise _not_run(argv[0], error.errno or errno.EINVAL) from None


class Command:
    """A child process that waits just before its exec, by reading from a pipe that we call the gate.

    If this process dies before it opens the gate, the child exits without running the command.
    """

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str] | None = None, user: struct_passwd | None = None
    ) -> None:
        self._name = argv[0]
        self._status: int | None = None
        program = find_program(argv[0])
        gate, self._gate = os.pipe()
        self._failure, failure = os.pipe()
        env = given_environment() if env is None else env
        # While SIGCHLD is ignored, the kernel throws a child's status away.
        if ignored := _signal.getsignal(_signal.SIGCHLD) == _signal.SIG_IGN:
            _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
        self.pid = os.fork()
        if self.pid == 0:
            try:
                if ignored:
                    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)
                os.close(self._gate)
                _exec_after_gate(program, argv, env, user, gate)
            except OSError as error:
                os.write(failure, bytes([error.errno or errno.EINVAL]))
            finally:
                os._exit(_NOT_RUN)
        os.close(gate)
        os.close(failure)

    def release(self) -> None:
        """Let the command run. Returns once its exec has succeeded."""
        self.open_gate()
        self.check_exec()

    def open_gate(self) -> None:
        """Let the command run, and do not wait for its exec. Waking us would cost it a context switch."""
        try:
            os.write(self._gate, b"!")
        except BrokenPipeError:
            pass  # The child has already ended. `check_exec` or `wait` will say why.
        os.close(self._gate)
        self._gate = -1

    def check_exec(self) -> None:
        """Wait for the exec, and raise Error if it failed."""
        failure = os.read(self._failure, 1)
        self._close()
        if failure:
            self.wait()
            raise _not_run(self._name, failure[0])

    def abandon(self) -> None:
        """Kill the child if it still waits at the gate. A command that has started keeps running."""
        is_waiting = self._gate >= 0
        if is_waiting:
            os.kill(self.pid, _signal.SIGKILL)
        self._close()
        if is_waiting:
            self.wait()

    def wait(self) -> int:
        """Wait for the command to end. Returns its status as a shell gives it: 128 + N for signal N."""
        if self._status is None:
            _, status, self.usage = os.wait4(self.pid, 0)
            code = os.waitstatus_to_exitcode(status)
            self._status = code if code >= 0 else 128 - code
        return self._status

    def _close(self) -> None:
        for fd in (self._gate, self._failure):
            if fd >= 0:
                os.close(fd)
        self._gate = self._failure = -1


def _not_run(name: str, number: int) -> Error:
    return Error(f"cannot run {name!r}: {os.strerror(number)}{_HINTS.get(number, '')}")


def _restore_signals() -> None:
    # Python ignores these two, and an ignored signal stays ignored across exec.
    _signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)
    _signal.signal(_signal.SIGXFSZ, _signal.SIG_DFL)


def _exec_after_gate(
    program: str, argv: Sequence[str], env: Mapping[str, str], user: struct_passwd | None, gate: int
) -> None:
    _restore_signals()
    if user is not None and user.pw_uid != os.getuid():
        os.initgroups(user.pw_name, user.pw_gid)
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)
    if os.read(gate, 1):
        os.execve(program, list(argv), env)
