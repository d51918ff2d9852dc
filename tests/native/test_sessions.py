"""Sessions and `list -u` on programs that `pmutrace run` has started."""

import shlex
import subprocess

import pytest
from native.building import NEEDS_LTTNG_UST

from support import PMUTRACE, pmutrace, python, view

pytestmark = NEEDS_LTTNG_UST


@pytest.fixture
def script(tmp_path):
    def play(commands):
        for command in commands.split(";"):
            pmutrace(*shlex.split(command), cwd=tmp_path)

    yield play
    pmutrace("destroy", "--all")


@pytest.fixture
def server(app):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*PMUTRACE, "run", app, "lines"], text=True, **pipes) as process:
        assert process.stdout.readline() == "ready\n"
        yield process


def hit(server, number):
    print(number, file=server.stdin, flush=True)
    assert server.stdout.readline() == "ready\n"


def seen(trace):
    return [(event["name"], event["fields"]["n"]) for event in view(trace)]


@pytest.mark.parametrize(
    ("rule", "wanted"),
    [
        ("-a --loglevel TRACE_INFO", {"empty", "tick", "LTTNG_UST_TRACEPOINT_LOGLEVEL_WARNING"}),
        ("'app:*' --loglevel-only info", {"tick"}),
        ("'app:t*,app:e*' --loglevel-only DEBUG_LINE", {"tock"}),
        ("'app:*' -x 'app:t*,app:lists'", {"numbers", "hidden", "empty"}),
    ],
)
def test_rules_choose_by_name_and_level(app, script, tmp_path, rule, wanted):
    script(f"create -o t; enable-event -u {rule}; start; run {app} fields; stop")
    assert {event["name"].partition(":")[2] for event in view(tmp_path / "t")} == wanted


def test_a_running_program_follows_each_change_at_once(server, script, tmp_path):
    hit(server, 1)
    script("create -o t; enable-event -u app:tick; start")
    hit(server, 2)
    script("enable-event -u app:tock --filter 'n == 4'")
    hit(server, 3)
    hit(server, 4)
    script("stop")
    hit(server, 5)
    assert seen(tmp_path / "t") == [("app:tick", 2), ("app:tick", 3), ("app:tick", 4), ("app:tock", 4)]


def test_a_snapshot_has_the_newest_events(server, script, tmp_path):
    script("create --snapshot -o t; enable-event -u app:tock; start")
    hit(server, 1)
    script("snapshot record")
    assert seen(tmp_path / "t") == [("app:tock", 1)]


def test_list_shows_the_tracepoints_of_a_program_while_it_runs(server):
    lines = [line for line in pmutrace("list", "-u").stdout.splitlines() if f"app ({server.pid})" in line]
    levels = {line.split()[0]: line.split()[1] for line in lines}
    assert (levels["app:tick"], levels["app:tock"]) == ("TRACE_INFO,", "TRACE_DEBUG_LINE,")
    assert not [name for name in levels if "statedump" in name]
    assert "native:call" in pmutrace("list", "-u").stdout
    server.stdin.close()
    server.wait()
    assert f"({server.pid})" not in pmutrace("list", "-u").stdout


def test_run_passes_on_the_status_and_explains_mistakes(script):
    pmutrace("run", "--", *python("raise SystemExit(7)"), check=7)
    assert "command not found" in pmutrace("run", "no-such-program", check=1).stderr
    script("create -o t")
    assert "not a tracepoint log level" in pmutrace("enable-event", "-ua", "--loglevel=15", check=1).stderr
