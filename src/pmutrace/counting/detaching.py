"""Tell which programs lose their counters at exec. Such counters stop with no error."""

from __future__ import annotations

import os
import stat
import struct

from pmutrace.counting import host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace.counting.counterset import Samples

_SLACK_NS = 50 * 10**6
_UNCOUNTED = (
    "most of the command's CPU time was not counted; the kernel stops counting at the start of a program "
    "that is setuid or setgid, has file capabilities or is not readable; count whole CPUs with -a"
)

# struct vfs_cap_data: flags, then the permitted and inheritable sets, the low halves first.
_FILE_CAPABILITIES = struct.Struct("<5I")


def why_detached(program: str) -> str:
    """The cause and the remedy, or "". The kernel detaches counters from a process that is not dumpable."""
    if not os.access(program, os.R_OK, effective_ids=True):
        kind = "that its user may not read"
    else:
        kind = _privilege(program)
    if not kind or host.text_of(f"{host.PROC}/sys/fs/suid_dumpable") == "1":
        return ""
    remedy = "run with sudo" if os.geteuid() else "run as its owner, or count whole CPUs with -a"
    return f"the kernel stops counting at the start of a program {kind}; {remedy}"


def mark_uncounted_time(last: Samples, earlier: Samples, user_ns: int) -> None:
    """Mark the last samples of a command that used far more CPU time than its counters saw.

    The kernel does not tell when it detaches the counters from a descendant. But `user_ns`, from `wait4`,
    still includes that process, and a task's counter is enabled for as long as the task is on a CPU.
    """
    enabled = [
        sample.enabled + (earlier[key].enabled if key in earlier else 0)
        for key, sample in last.items()
        if sample.task is not None and not sample.problem
    ]
    # Counters also miss the end of each process, where its memory is freed. The kernel reports that as user
    # time if no timer tick has hit the process. So only a large difference proves anything.
    if enabled and user_ns > 2 * max(enabled) + _SLACK_NS:
        for (_, target), sample in last.items():
            if target.tid >= 0:
                sample.left_out = _UNCOUNTED


def _privilege(program: str) -> str:
    file = os.stat(program)
    other_user = file.st_mode & stat.S_ISUID and file.st_uid != os.geteuid()
    other_group = file.st_mode & stat.S_ISGID and file.st_gid != os.getegid()
    if other_user or other_group:
        kind = "that is setuid or setgid"
    elif _gains_capabilities(program):
        kind = "that has file capabilities"
    else:
        return ""
    return "" if os.statvfs(program).f_flag & os.ST_NOSUID or host.status("NoNewPrivs") == "1" else kind


def _gains_capabilities(program: str) -> bool:
    try:
        data = os.getxattr(program, "security.capability")
    except OSError:
        return False
    _, low, _, high, _ = _FILE_CAPABILITIES.unpack_from(data.ljust(_FILE_CAPABILITIES.size, b"\0"))
    held, bound = (int(host.status(key) or "0", 16) for key in ("CapPrm", "CapBnd"))
    return bool((high << 32 | low) & bound & ~held)
