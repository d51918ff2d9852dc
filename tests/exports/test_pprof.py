"""Go's own pprof reads what `export --format pprof` writes."""

import re

import pytest
from analysis.synthetic import Machine, Process

from pmutrace.symbols import stored
from pmutrace.symbols.frame import KERNEL, PYTHON, Frame

from support import pmutrace, run

pytestmark = pytest.mark.needs("go")

FRAMES = {
    0x10: Frame("start", module="/lib/libc.so.6", start=0x700),
    0x20: Frame("app::main", "native", "/bin/app", "main.cc", 7, "_ZN3app4mainEv", 0x1100, "abcd12"),
    0x30: Frame("handle", PYTHON, file="web.py", line=12),
    0x31: Frame("handle", PYTHON, file="web.py", line=15),
    0x40: Frame("schedule", KERNEL, "[kernel]"),
}


def export(tmp_path, *traces):
    output = tmp_path / "profile.pb.gz"
    pmutrace("export", *traces, "--format", "pprof", "-o", output)
    return output


def pprof(profile, *options):
    done = run("go", "tool", "pprof", *options, profile)
    assert "rror" not in done.stderr
    return done.stdout


def top(profile, *options):
    """Each name's self and total count."""
    text = pprof(profile, "-top", "-nodefraction=0", *options)
    rows = re.findall(r"(?m)^ *(\d+)(?:ns)? +\S+% +\S+% +(\d+)(?:ns)? +\S+% +(.*)$", text)
    return {name: (int(own), int(total)) for own, total, name in rows}


def spans(folder, lost=0):
    app = Process(counters=("page-faults", "task-clock"))
    outer = app.begin("serve")
    app.work(1)
    app.span("lädt; 7", 20)
    if lost:
        app.lose(lost)
        app.work(1)
    app.end(outer)
    return app.save(folder)


def samples(folder):
    kernel = Machine()
    for period, stack in [(100, [0x30, 0x20, 0x10]), (50, [0x31, 0x20, 0x10]), (7, [0x40, 0x20, 0x10])]:
        kernel.emit(0, "cycles:u", ip=stack[0], pid=10, tid=10, period=period, callchain=stack)
    stored.store(str(kernel.save(folder)), stored.Symbols({(10, at): [(0, f)] for at, f in FRAMES.items()}))
    return folder


def test_each_counter_is_a_sample_type(tmp_path):
    profile = export(tmp_path, spans(tmp_path / "trace"))
    types = "perf_thread_page_faults/count[dflt] perf_thread_task_clock/nanoseconds time/nanoseconds"
    assert types in pprof(profile, "-raw")
    assert top(profile) == {"serve": (1, 21), "lädt; 7": (20, 20)}
    assert top(profile, "-sample_index=perf_thread_task_clock") == {"serve": (2, 42), "lädt; 7": (40, 40)}


def test_samples_have_their_lines_and_mappings_and_traces_add_up(tmp_path):
    profile = export(tmp_path, samples(tmp_path / "one"), samples(tmp_path / "two"))
    assert top(profile, "-sample_index=cycles:u")["handle"] == (300, 300)
    assert top(profile, "-sample_index=cycles:u", "-lines") == {
        "handle web.py:12": (200, 200),
        "handle web.py:15": (100, 100),
        "schedule": (14, 14),
        "app::main main.cc:7": (0, 314),
        "start": (0, 314),
    }
    raw = pprof(profile, "-raw")
    assert "0x1100 M=" in raw
    assert "_ZN3app4mainEv" in raw
    assert re.findall(r"(?m)^\d+: 0x\S+ (\S+) (\w*)", raw) == [
        ("/bin/app", "abcd12"),
        ("/lib/libc.so.6", ""),
        ("[kernel]", ""),
    ]


def test_losses_and_inexact_counts_are_marked_in_the_profile(tmp_path):
    profile = export(tmp_path, spans(tmp_path / "trace", lost=3))
    assert "3 events were lost" in pprof(profile, "-comments")
    assert "serve" in top(profile, "-tagfocus=inexact=perf_thread_page_faults")
