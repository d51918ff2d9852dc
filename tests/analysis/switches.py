"""Make a recording from which no context switch is missing."""

import shutil

from analysis.synthetic import report

from support import pmutrace

_ATTEMPTS = 10


def record_every_switch(trace, *arguments, thread="", **options):
    """Run `record -o trace` with these arguments, which must include `sched_switch`.

    Some kernels fire no `sched_switch` when pid 1 leaves a CPU. The report then marks the thread that ran
    next, and the recording cannot show that a figure is exact. So it is made again. Only the threads whose
    names start with `thread` matter.
    """
    for _ in range(_ATTEMPTS):
        shutil.rmtree(trace, ignore_errors=True)
        done = pmutrace("record", "-o", trace, *arguments, **options)
        rows = [row for row in report(trace, "--by", "thread")["rows"] if row["name"].startswith(thread)]
        assert rows
        if not any("unseen-switch" in reasons for row in rows for reasons in row["inexact"].values()):
            break
    return done
