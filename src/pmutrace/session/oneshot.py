"""A session that lasts as long as one command."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

from pmutrace.control.settings import KERNEL, SO_FAR, Channel, Run, Scope, Tally, failures_in
from pmutrace.errors import Error
from pmutrace.session import background, output, preload, programs, supervise
from pmutrace.session.recording import Recording
from pmutrace.system.launch import Command, find_program, given_environment
from pmutrace.trace import clock
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pwd import struct_passwd

    from pmutrace.counting.thread_totals import ThreadTotals
    from pmutrace.session.entering import Entries
    from pmutrace.session.function_names import Server
    from pmutrace.session.switching import When

# A process may answer only when the command gives it work, so the command waits no longer than this.
_ENTRY_SECONDS = 1


class Outcome(NamedTuple):
    status: int
    tallies: dict[str, Tally]
    folder: str


def record(
    folder: str,
    user_channel: Channel,
    kernel_channel: Channel | None,
    scope: Scope | None,
    argv: Sequence[str],
    account: struct_passwd | None,
    warn: Callable[[str], None],
    native: bool = False,
    threads: Sequence[int] | None = None,
    delay_ms: int = 0,
    switching: When | None = None,
    on_switch: Callable[[str], None] = print,
) -> Outcome:
    """Record until the command `argv` ends.

    With no command, record until a signal, or until the scope's processes end. If `scope` is None, the kernel
    events are those of the command. They begin after `delay_ms`. If `threads` is given, only those threads
    have kernel events, and an empty list means the command's first thread.
    """
    output.check(folder)
    programs.check(user_channel)
    run = Run(os.urandom(8).hex(), "record", 1, folder, clock.measure(), (user_channel,))
    # Programs that already run join only with -p or -a, since they cannot select by CPU or cgroup.
    user = programs.ProgramRecorder.for_command(
        run,
        has_command=bool(argv),
        running=Scope(scope.pids, scope.descendants) if scope and (scope.pids or scope == Scope()) else None,
        expects_events=not kernel_channel or bool(user_channel.calls),
    )
    recording = Recording(folder, user)
    names = _name_server(user_channel, argv, native)
    if names:
        user.notes_on_functions = names.notes
    environment = _environment(user, account, native or bool(names)) | (names.environment() if names else {})
    command = Command(argv, environment, account) if argv else None

    running = scope.pids if scope and user_channel.calls else None
    entries = _entries(run.token, warn) if running else None

    def clean_up() -> None:
        user.stop_unattended()
        user.close()
        output.give_to_sudo_user(folder)

    # If this process is killed, the watchdog ends the run. Otherwise programs would write for ever.
    watchdog = background.Watchdog(clean_up)
    overwrites = bool(kernel_channel and kernel_channel.overwrite)
    status, lock = 0, -1
    is_empty = False  # True from when we claim the folder until the command runs.
    kernel = switcher = totals = None
    try:
        if switching:
            from pmutrace.session.switching import Switcher

            switcher = Switcher(folder, switching, overwrites, on_switch)
        if kernel_channel:
            from pmutrace.session.kernel_run import KernelRun

            program = ""
            if command and scope is None:
                program = os.path.abspath(find_program(argv[0]))
                scope = Scope((command.pid,), descendants=True, from_exec=not delay_ms)
            if threads is not None:
                from pmutrace.session.narrowing import to_threads

                kernel_channel = to_threads(kernel_channel, threads or (scope and scope.pids) or ())
            recording.kernel = kernel = KernelRun(
                run._replace(channels=(kernel_channel,), scope=scope or Scope()), program
            )
            for warning in recording.kernel.warnings:
                warn(warning)
        supervise.hold_signals()
        output.claim(folder)
        is_empty, lock = True, output.mark_in_use(folder)
        if delay_ms:
            user.start()
        else:
            recording.start()
            totals = _count_threads(user_channel, command, scope)
        if names:
            names.start()
        if entries and running:
            entries.invite(running)
            entries.wait(_ENTRY_SECONDS if command else float("inf"))
            if entries.none_can_join and not (command or kernel_channel):
                raise Error("no process joined, so there is nothing to record")
        if command:
            command.release()
        is_empty = False
        if delay_ms and recording.kernel:
            supervise.for_a_while(delay_ms / 1000, command.pid if command else None)
            recording.kernel.start()
        if switcher and kernel:
            switcher.start(kernel)
        if command:
            supervise.until_exit(command.pid)
            status = command.wait()
        else:
            supervise.until_signal(scope.pids if scope else None)
        if switcher:
            switcher.stop()
        notes = kernel.snapshot(folder) if kernel and overwrites else ()
        if entries and not entries.finish(user.has_events_of):
            note = "; the exit status is the command's" if command else ""
            warn(f"no process joined, so the trace has no calls of the processes that -p names{note}")
        if totals:
            _save_totals(totals, folder, warn)
        tallies, problems = recording.stop()
        if on_stacks := tuple(note.removeprefix(SO_FAR) for note in notes if note.startswith(SO_FAR)):
            tallies[KERNEL] = tallies[KERNEL].plus(Tally(notes=on_stacks))
        for problem in (*failures_in(notes), *(switcher.problems if switcher else ()), *problems):
            warn(problem)
    except (Error, OSError):
        if is_empty:
            for name in output.DOMAIN_FOLDERS:  # Nothing ran, so free the folder for the next try.
                output.remove_tree(f"{folder}/{name}")
        raise
    finally:
        if switcher:
            switcher.stop()
        if command:
            command.abandon()
        if entries:
            entries.close()
        if names:
            names.close()
        if totals:
            totals.close()
        recording.close()
        watchdog.cancel()
        output.unmark(lock)
    return Outcome(status, tallies, switcher.rename_last() if switcher else folder)


def _entries(token: str, warn: Callable[[str], None]) -> Entries:
    from pmutrace.session.entering import Entries

    return Entries(token, warn)


def _count_threads(channel: Channel, command: Command | None, scope: Scope | None) -> ThreadTotals | None:
    """Count every thread's totals, from which a report computes what ran outside any span or call."""
    counters = [context for context in channel.contexts if context.kind == "counter"]
    running = scope.pids if scope and scope.pids and not scope.from_exec else ()
    if not counters or not (running or (command and (scope is None or scope.from_exec))):
        return None
    from pmutrace.counting.thread_totals import ThreadTotals

    return ThreadTotals(counters, [*running, command.pid] if command else running, is_command=not running)


def _save_totals(totals: ThreadTotals, folder: str, warn: Callable[[str], None]) -> None:
    from pmutrace.trace import thread_totals

    programs_folder = f"{folder}/ust"
    if any("metadata" in files for _, _, files in os.walk(programs_folder)) and (counted := totals.read()):
        try:
            thread_totals.write(programs_folder, counted)
        except OSError as error:
            warn(f"the counts of threads that wrote no event could not be saved: {error.strerror}")


def _name_server(channel: Channel, argv: Sequence[str], native: bool) -> Server | None:
    """The server of function names, if the command has native calls to record."""
    if not (channel.calls and argv):
        return None
    from pmutrace.session.instrumented import is_instrumented

    if not (native or is_instrumented(find_program(argv[0]))):
        return None
    from pmutrace.session.function_names import Server

    return Server(channel.calls)


def _environment(
    user: programs.ProgramRecorder, account: struct_passwd | None, native: bool
) -> dict[str, str]:
    environment = {**given_environment(), **user.environment()}
    if native:
        environment |= preload.environment(environment)
    if account:
        environment |= {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
    return environment
