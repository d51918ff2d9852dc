"""Checks that a recording accounts for every event, in the summary and in both readers."""

import os
import re

from pmutrace import open_trace

import support

FULL_SIZE = os.environ.get("PMUTRACE_PROOFS") == "1"
COUNTERS = "vtid perf:thread:page-faults perf:thread:task-clock perf:thread:context-switches"
EVERYTHING = ("--calls", "--logging", "--gc")

# For the start of a program. The child's status is checked, so that its failure fails the test.
IN_CHILD = """
def in_child(work, *arguments):
    sys.stdout.flush()
    if not (pid := os.fork()):
        try:
            work(*arguments)
            sys.stdout.flush()
            os._exit(0)
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0
def ticks(*bounds):
    for n in range(*bounds):
        tick(n)
"""


def assert_accounted_for(trace, emitted=None):
    """The summary, `open_trace` and babeltrace2 agree, and what is written or lost adds up to `emitted`."""
    if emitted is not None:
        assert trace.written + trace.lost == emitted, trace.stderr
    ours = open_trace(trace.path)
    assert (sum(1 for _ in ours), ours.lost_events, ours.damage) == (trace.written, trace.lost, [])
    done = support.run("babeltrace2", trace.path)
    # babeltrace2 gives no number for a loss in a stream's first packet.
    assert "may have discarded" not in done.stderr
    discarded = sum(map(int, re.findall(r"discarded (\d+) event", done.stderr)))
    assert (done.stdout.count("\n"), discarded) == (trace.written, trace.lost)
