"""Open one event for counting, in user mode only if the kernel denies more."""

from __future__ import annotations

import errno
import os

from pmutrace.counting import kinds
from pmutrace.counting.diagnosis import diagnose
from pmutrace.errors import Error
from pmutrace.events.attr import pack
from pmutrace.events.event import SOFTWARE, Event
from pmutrace.system import syscalls

ENABLE, DISABLE, SET_OUTPUT = 0x2400, 0x2401, 0x2405  # PERF_EVENT_IOC_*
FORMAT_TIMES, FORMAT_GROUP = 1 | 2, 8
LOST_PMU = "it lost the PMU to other pinned counters; count fewer hardware events, or stop the other profiler"

# Settings for a ring that nobody waits on. They cause as few wake-ups as the kernel allows.
QUIET_RING = {"watermark": 1, "wakeup_watermark": 2**31}

_PID_IS_CGROUP = 4  # PERF_FLAG_PID_CGROUP
_CROWDED = "it opens alone, but the PMU cannot count it together with its group; split the group"
_COUNTING = {"sample_period": 0, "precise_ip": 0}
_USER_ONLY = {"exclude_kernel": 1, "exclude_hv": 1}
# These errors are not about one event, so opening other events would fail too.
_FATAL = (errno.EMFILE, errno.ENFILE, errno.ESRCH, errno.ENOMEM)


class Refusal(Error):
    """An event that cannot be counted."""

    def __init__(self, name: str, status: str, cause: str, code: int = 0) -> None:
        super().__init__(f"cannot count {name!r}: {cause}")
        self.name, self.status, self.cause, self.code = name, status, cause, code
        self.is_fatal = code in _FATAL
        self.has_other_source = False  # It is context-switches, which can be counted from records instead.
        self.fits_alone = False  # It opens outside its group.

    def without_traceback(self) -> Refusal:
        """Prepare this error to be stored. A traceback would keep every caller's descriptors open."""
        self.__context__ = None
        return self.with_traceback(None)

    def __reduce__(self) -> tuple[type[Refusal], tuple[str, str, str, int]]:
        return Refusal, (self.name, self.status, self.cause, self.code)


def refusal(error: OSError, event: Event, pid: int, cpu: int) -> Refusal:
    return Refusal(event.name, *diagnose(error, event, pid, cpu), error.errno or 0)


def open_counter(event: Event, pid: int, cpu: int, leader: int = -1, **settings: int) -> tuple[int, bool]:
    """Return the descriptor, and whether kernel mode had to be left out. Raises Refusal.

    An event that would open but could only ever read 0 is refused too. `settings` are fields of the attr,
    and `cgroup_fd`.
    """
    try:
        return _open_counter(event, pid, cpu, leader, _COUNTING | settings)
    except Refusal as refused:
        only_for_mode = refused.code in (0, errno.EACCES, errno.EPERM) and pid >= 0
        refused.has_other_source = only_for_mode and kinds.is_software(event, kinds.CONTEXT_SWITCHES)
        refused.fits_alone = refused.cause == _CROWDED
        raise


def _open_counter(
    event: Event, pid: int, cpu: int, leader: int, settings: dict[str, int]
) -> tuple[int, bool]:
    if settings.get("inherit") and event.pmu == "uprobe":
        cause = "an inherited uprobe makes the program's fork fail; count it without inheritance"
        raise Refusal(event.name, kinds.UNSUPPORTED, cause)
    if event.exclude_kernel and kinds.is_kernel_only(event):
        try:
            os.close(_open(event, pid, cpu, -1, settings | {"exclude_kernel": 0}))
        except OSError as error:
            raise refusal(error, event, pid, cpu) from None
        cause = "it happens only in kernel mode, which its modifiers leave out; drop ':u'"
        raise Refusal(event.name, kinds.NOT_COUNTED, cause)
    try:
        return _open(event, pid, cpu, leader, settings), False
    except OSError as error:
        failure = error.with_traceback(None)
    may_narrow = not (event.exclude_kernel or event.exclude_user or kinds.is_kernel_only(event))
    if failure.errno in (errno.EACCES, errno.EPERM) and may_narrow:
        try:
            return _open(event, pid, cpu, leader, settings | _USER_ONLY), True
        except OSError as error:
            # A PMU that cannot tell the modes apart returns EINVAL. The real cause is then the first error.
            if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
                failure = error.with_traceback(None)
    if leader >= 0 and failure.errno not in _FATAL:
        os.close(open_counter(event, pid, cpu, **settings | {"disabled": 1})[0])
        raise Refusal(event.name, kinds.NOT_COUNTED, _CROWDED, errno.EINVAL)
    raise refusal(failure, event, pid, cpu)


def open_side_band(pid: int, cpu: int, **settings: int) -> int:
    """An event that counts nothing and only writes the records that `settings` ask for. Raises OSError."""
    attr = pack(Event(type=SOFTWARE, config=kinds.DUMMY), **_USER_ONLY | QUIET_RING | settings)
    return syscalls.perf_event_open(attr, pid, cpu)


def _open(event: Event, pid: int, cpu: int, leader: int, settings: dict[str, int]) -> int:
    place: tuple[int, ...] = (pid, cpu, leader)
    if "cgroup_fd" in settings:
        settings = dict(settings)
        place = (settings.pop("cgroup_fd"), cpu, leader, _PID_IS_CGROUP)
    try:
        return syscalls.perf_event_open(pack(event, **settings), *place)
    except OSError as error:
        # Some PMUs, such as Apple's, cannot count in guests, and require exclude_guest.
        if error.errno != errno.EOPNOTSUPP or event.exclude_guest or event.exclude_host:
            raise
    return syscalls.perf_event_open(pack(event, **settings, exclude_guest=1), *place)
