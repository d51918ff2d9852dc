"""`pmutrace view` in pipes and on terminals."""

import contextlib
import math
import os
import pty
import re
import struct
import subprocess

import pytest
from reader.handmade import bare, packet, tick, write

from pmutrace import open_trace

from support import PMUTRACE, pmutrace, view


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_ends_it_quietly(tmp_path, flags):
    write(tmp_path, [packet([tick(n) for n in range(50_000)])])
    with subprocess.Popen([*PMUTRACE, "view", tmp_path, *flags], stdout=-1, stderr=-1) as process:
        assert b"tick" in process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_losses_go_to_standard_error_and_are_no_failure(tmp_path):
    write(tmp_path, [packet([tick(1)]), packet([tick(2)], sequence=3, discarded=7)])
    done = pmutrace("view", tmp_path, env=os.environ | {"TZ": "UTC"})
    assert "lost 7 events between [22:13:20.000000001] and [22:13:20.000000002]" in done.stderr
    assert "lost 7 events and 2 packets in all" in done.stderr
    assert len(done.stdout.splitlines()) == 2


@pytest.mark.parametrize(("value", "said"), [("3", "up to 3"), ('"unknown"', "an unknown number of")])
def test_hits_that_the_kernel_skipped_are_reported(tmp_path, value, said):
    bare(tmp_path, "u8 n;", before=f"env {{ skipped_hits = {value}; }};")
    assert f"skipped {said} tracepoint hits" in pmutrace("view", tmp_path).stderr


def test_a_recording_with_no_events_is_an_empty_trace(tmp_path):
    pmutrace("record", "-o", tmp_path / "trace", "--", "true")
    done = pmutrace("view", tmp_path / "trace")
    assert (done.stdout, done.stderr) == ("", "")
    assert open_trace(tmp_path / "trace").to_arrow().num_rows == 0


def test_the_options_of_lttng_view_work(tmp_path):
    bare(tmp_path, "u8 n;", b"\7")
    assert pmutrace("view", "--trace-path", tmp_path).stdout == "e: { n = 7 }\n"
    assert "not both" in pmutrace("view", tmp_path, "-t", tmp_path, check=1).stderr
    assert pmutrace("view", "-e", "echo at", "-t", "t").stdout == "at t\n"


def test_json_has_strings_for_the_numbers_that_it_lacks(tmp_path):
    numbers = struct.pack("<5d", math.nan, math.inf, -math.inf, 0.1, 3)
    bare(tmp_path, "floating_point { exp_dig = 11; mant_dig = 53; } x[5];", numbers)
    assert view(tmp_path)[0]["fields"] == {"x": ["NaN", "Infinity", "-Infinity", 0.1, 3.0]}


def test_a_trace_cannot_send_control_codes_to_the_terminal(tmp_path):
    bare(tmp_path, "string s;", b"\x1b[2J\0", r'env { hostname = "\033[1m"; };')
    assert pmutrace("view", tmp_path).stdout == '\\e[1m e: { s = "\\e[2J" }\n'


def on_terminal(folder, no_color):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen:
        environment = os.environ | {"TERM": "xterm", "NO_COLOR": no_color}
        subprocess.run([*PMUTRACE, "view", folder], stdout=theirs, env=environment, check=True)
        os.close(theirs)
        shown = b""
        # The kernel may pass the text on in pieces. Reading fails after the last one.
        with contextlib.suppress(OSError):
            while more := screen.read(4096):
                shown += more
        return shown


def test_colour_is_for_terminals_without_no_color(tmp_path):
    bare(tmp_path, "u8 n;", b"\7")
    plain, coloured = on_terminal(tmp_path, "1"), on_terminal(tmp_path, "")
    assert plain == b"e: { n = 7 }\r\n" != coloured
    assert re.sub(rb"\x1b\[[\d;]*m", b"", coloured) == plain
