"""Convert `prev_state` of `sched_switch` to the values that Perfetto expects."""

from __future__ import annotations

import re
from collections.abc import Mapping

_RUNNABLE, _SLEEPING = 0, 0x1
_DEAD, _IDLE, _PREEMPTED = 0x10, 0x80, 0x100
_ALL_KERNELS, _NOT_RUNNABLE = 0x3F, 0xFF  # The bits above the first six differ between versions.
_TASK_IDLE = 0x402  # uninterruptible, but not counted in the load average


class States:
    """Perfetto decodes a state according to the kernel's release.

    Since Linux 4.14, a state is a single bit, as /proc reports it.
    """

    def __init__(self, env: Mapping[str, str | int]) -> None:
        release = re.match(r"(\d{1,4})\.(\d{1,4})", str(env.get("kernel_release", "")))
        self._is_modern = release is not None and (int(release[1]), int(release[2])) >= (4, 14)
        # Old versions of LTTng record the task's own flags, on any kernel.
        is_old_lttng = env.get("tracer_major") == 2 and env.get("tracer_minor") in range(11)
        self._is_one_bit = self._is_modern and not is_old_lttng

    def of(self, recorded: int) -> int:
        if not recorded & _NOT_RUNNABLE:
            return _PREEMPTED if recorded and self._is_modern else _RUNNABLE
        if recorded & _TASK_IDLE == _TASK_IDLE:
            return _IDLE if self._is_modern else _SLEEPING
        if recorded & _ALL_KERNELS or self._is_one_bit:
            return recorded & -recorded  # the lowest bit that is set
        return _DEAD
