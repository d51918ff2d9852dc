import json
import subprocess

import pytest

from support import PMUTRACE, python, view


def follow(*arguments, **options):
    command = [*PMUTRACE, "view", "--follow", "--json", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def test_events_are_printed_as_they_come_and_each_once(script, program):
    script("create s -o t; enable-event -u app:*; start")
    app = program()
    with follow() as viewer:
        for n in range(3):
            app("emit(1)")
            assert json.loads(viewer.stdout.readline())["fields"] == {"n": n}
        app("emit(50_000)")
        script("rotate")
        app("emit(50_000)")
        script("destroy")
        assert [json.loads(line)["fields"]["n"] for line in viewer.stdout] == list(range(3, 100_003))
    assert viewer.returncode == 0


@pytest.mark.needs("bpf")
def test_a_followed_recording_of_both_domains_and_samples_is_what_view_shows_afterwards(tmp_path):
    source = """
        import os, pmutrace, sys
        point = pmutrace.tracepoint("app:step", n=int)
        print(flush=True)
        for n in range(20_000):
            point(n), os.getppid()
            if n == 10_000: sys.stdin.read()
        for n in range(70):  # So many that their folders are merged at the end.
            if not os.fork(): point(n), os._exit(0)
            os.wait()
    """
    events = ["-e", "syscalls:sys_enter_getppid", "-e", "cpu-clock"]
    command = [*PMUTRACE, "record", "-o", tmp_path, *events, *python(source)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as recorder:
        recorder.stdout.readline()
        with follow(tmp_path) as viewer:
            lines = [viewer.stdout.readline()]
            recorder.stdin.close()
            lines += viewer.stdout

    def comparable(events):
        return sorted((each["timestamp"], each["name"], repr(each["fields"])) for each in events)

    assert comparable(map(json.loads, lines)) == comparable(view(tmp_path))
    assert len(lines) > 40_070


def test_a_call_that_min_duration_takes_back_is_not_printed_and_hides_no_later_event(tmp_path):
    # Every call is too short. `kept` stays because of its tracepoint. `dropped` is still open, and so still
    # in the file, when the viewer first reads it.
    source = """
        import pmutrace, sys
        point = pmutrace.tracepoint("app:step", n=int)
        def kept(n): point(n)
        def dropped(): print(flush=True); sys.stdin.read()
        kept(0)
        dropped()
        for n in range(1, 100): kept(n)
    """
    options = ["--calls", "--include", "kept", "--include", "dropped", "--min-duration", "1h"]
    command = [*PMUTRACE, "record", "-o", tmp_path, *options, *python(source)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as recorder:
        recorder.stdout.readline()
        with follow(tmp_path, stderr=subprocess.PIPE) as viewer:
            warning = viewer.stderr.readline()
            recorder.stdin.close()
            lines = viewer.stdout.readlines()
            assert viewer.stderr.read() == ""
    assert "printed when the recording ends" in warning
    assert viewer.returncode == 0
    events = [json.loads(line) for line in lines]
    assert [event["name"] for event in events] == ["python:call", "app:step", "python:return"] * 100
    assert events == view(tmp_path)


def test_the_lines_are_those_that_view_prints(script, program, tmp_path):
    script("create s -o t; enable-event -u app:*; start")
    app, lines = program(), []
    with subprocess.Popen([*PMUTRACE, "view", "-f"], stdout=subprocess.PIPE, text=True) as viewer:
        for _ in range(2):
            app("emit(1)")
            lines.append(viewer.stdout.readline())
        assert "".join(lines) == script("stop; view").stdout
