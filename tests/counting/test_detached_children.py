"""`stat` marks its counts when the kernel has stopped counting a program that the command started."""

import json
import os
import shutil

import pytest

from pmutrace.counting import host

from support import PMUTRACE, python, run

# The kernel splits CPU time into user and system time by ticks, so this waits for user time itself.
SPIN = """
import resource
while resource.getrusage(resource.RUSAGE_SELF).ru_utime < 0.5:
    sum(range(100000))
"""


def stat(*arguments):
    lines = run(*PMUTRACE, "stat", "-j", "-e", "faults,task-clock", *arguments).stderr.splitlines()
    return list(map(json.loads, lines))


@pytest.fixture
def setgid_env(tmp_path):
    """A copy of `env` that is setgid. The kernel counts neither it nor the program that it runs."""
    program = shutil.copy(shutil.which("env"), tmp_path)
    os.chown(program, -1, 65431)
    os.chmod(program, 0o2755)
    if os.statvfs(program).f_flag & os.ST_NOSUID or host.status("NoNewPrivs") == "1":
        pytest.skip("setgid has no effect here")
    if host.text_of("/proc/sys/fs/suid_dumpable") == "1":
        pytest.skip("the kernel counts setgid programs here")
    return program


@pytest.mark.needs("root")
@pytest.mark.parametrize("options", [[], ["-I", "20", "--summary"]])
@pytest.mark.parametrize("script", ['"$@"; true', 'exec "$@"'])
def test_a_program_that_is_left_out_marks_every_count(setgid_env, script, options):
    for row in stat(*options, "--", "sh", "-c", script, "sh", setgid_env, *python(SPIN))[-2:]:
        assert row["status"] == "estimated"
        assert row["note"].startswith("may be too low") and "setgid" in row["note"]


@pytest.mark.parametrize("options", [[], ["-I", "20", "--summary"], ["--no-inherit"]])
def test_an_ordinary_child_marks_nothing(options):
    rows = stat(*options, "--", "sh", "-c", '"$@"; true', "sh", *python(SPIN))
    assert [row["status"] for row in rows[-2:]] == ["counted", "counted"]
