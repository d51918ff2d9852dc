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

    def essence(events):
        return sorted((each["timestamp"], each["name"], repr(each["fields"])) for each in events)

    assert essence(map(json.loads, lines)) == essence(view(tmp_path))
    assert len(lines) > 40_070


def test_the_lines_are_those_that_view_prints(script, program, tmp_path):
    script("create s -o t; enable-event -u app:*; start")
    app, lines = program(), []
    with subprocess.Popen([*PMUTRACE, "view", "-f"], stdout=subprocess.PIPE, text=True) as viewer:
        for _ in range(2):
            app("emit(1)")
            lines.append(viewer.stdout.readline())
        assert "".join(lines) == script("stop; view").stdout
