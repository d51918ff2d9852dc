import sys
from pathlib import Path

import pytest

from support import pmutrace, run

PROGRAM = Path(sys.executable).with_name("pmutrace")


def in_bash(line):
    """What readline would put in place of the text after the last space or ':'."""
    script = """
        source <("$0" completion bash)
        COMP_LINE=$1 COMP_POINT=${#1}
        _pmutrace "$0" "${1##*[ :]}"
        printf '%s\n' "${COMPREPLY[@]}"
    """
    return run("bash", "-c", script, PROGRAM, line).stdout.split()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("pmutrace add-c", "add-context"),
        ("pmutrace record --max-d", "--max-depth"),
        ("pmutrace stat -e task-clock,page-f", "task-clock,page-faults"),
        ("pmutrace record -t perf:thread:context-s", "context-switches"),
        ("pmutrace add-context -u -t pthr", "pthread_id"),
        ("pmutrace completion z", "zsh"),
        pytest.param("pmutrace record -e sched:sched_swi", "sched_switch", marks=pytest.mark.needs("root")),
    ],
)
def test_bash_completes_commands_options_events_and_contexts(line, expected):
    assert expected in in_bash(line)


def test_session_names_are_completed(tmp_path):
    pmutrace("create", "nightly", "-o", tmp_path)
    assert in_bash("pmutrace destroy n") == ["nightly"]


@pytest.mark.needs("zsh")
def test_zsh_completes_events():
    script = """
        compdef() { }; compadd() { shift; print -l -- "$@" }
        source <("$0" completion zsh)
        words=("$0" stat -e task-c); CURRENT=4
        _pmutrace
    """
    assert "task-clock" in run("zsh", "-fc", script, PROGRAM).stdout.split()
