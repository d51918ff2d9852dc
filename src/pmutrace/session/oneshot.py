"""A session that lasts as long as one command."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

from pmutrace.agent import runs
from pmutrace.control import board
from pmutrace.control.settings import KERNEL, USER, Channel, Run, Scope, Tally
from pmutrace.errors import Error
from pmutrace.session import background, output, programs, spool, supervise
from pmutrace.system.launch import Command, given_environment
from pmutrace.trace import clock
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pwd import struct_passwd


class Outcome(NamedTuple):
    status: int
    tallies: dict[str, Tally]


def record(
    folder: str,
    user_channel: Channel,
    kernel_channel: Channel | None,
    scope: Scope | None,
    argv: Sequence[str],
    account: struct_passwd | None,
    warn: Callable[[str], None],
) -> Outcome:
    """Record until `argv` ends or, with none, until told to. With no `scope`, follow the command."""
    output.check(folder)
    runs.check(user_channel)
    run = Run(os.urandom(8).hex(), "record", 1, folder, clock.measure(), (user_channel,))
    invitations = []
    command = None
    if argv:
        invitations.append((run, programs.command_boards(run.token)))
        command = Command(argv, _environment(*invitations[0], account), account)
    if scope and (scope.pids or scope == Scope()):
        invitations.append((run._replace(scope=Scope(scope.pids)), programs.standing_boards()))

    def dismiss() -> None:
        for _, boards in invitations:
            programs.dismiss(run.token, boards)

    def finish_alone() -> None:
        dismiss()
        programs.collect(run, expected=False)
        programs.clear(run.token)
        output.hand_over(folder)

    # Without it, programs would write for ever to the trace of a recording that was killed.
    executor = background.Executor(finish_alone)
    kernel, status, tallies, unused = None, 0, {}, False
    try:
        if kernel_channel:
            from pmutrace.session.kernel_run import KernelRun

            if command and scope is None:
                scope = Scope((command.pid,), descendants=True, from_exec=True)
            kernel = KernelRun(run._replace(channels=(kernel_channel,), scope=scope or Scope()))
            for warning in kernel.warnings:
                warn(warning)
        supervise.hold_signals()
        output.claim(folder)
        unused = True
        programs.hold(run.token)
        for posted, boards in invitations:
            programs.invite(posted, boards)
        if invitations[bool(command) :]:
            programs.wait_until_seen(programs.standing_boards())
        if kernel:
            kernel.start()
        if command:
            command.release()
        unused = False
        if command:
            supervise.until_exit(command.pid)
            status = command.wait()
        else:
            supervise.until_signal(scope.pids if scope else None)
        dismiss()
        if kernel:
            tallies[KERNEL] = kernel.stop()
        for trouble in (troubles := output.removal(folder)):
            warn(trouble)
        tallies[USER] = programs.collect(run, not troubles and (not kernel or bool(user_channel.calls)))
        output.hand_over(folder)
    except (Error, OSError):
        if unused:
            for name in output.DOMAIN_FOLDERS:  # Nothing ran, so free the folder for the next try.
                spool.remove_tree(f"{folder}/{name}")
        raise
    finally:
        if command:
            command.abandon()
        dismiss()
        programs.clear(run.token)
        executor.discharge()
        if kernel:
            kernel.close_in_background()
    return Outcome(status, tallies)


def _environment(run: Run, boards: programs.Boards, account: struct_passwd | None) -> dict[str, str]:
    places = filter(None, [os.environ.get(board.VARIABLE), *boards])
    environment = {**given_environment(), **runs.environment(run), board.VARIABLE: "\n".join(places)}
    if account:
        environment |= {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
    return environment
