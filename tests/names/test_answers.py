"""Reports and exports of mixed stacks, on traces whose every stack the test chooses."""

import json
import struct

import pyarrow.parquet
import pytest
from analysis.synthetic import Machine, Process
from exports.engine import ask
from names.programs import rows, totals

import pmutrace as library
from pmutrace.analysis.summary import summarize
from pmutrace.symbols import stored
from pmutrace.symbols.frame import KERNEL, PYTHON, Frame

from support import pmutrace, view

MAIN, SERVE_4, SERVE_5, LOAD = (1 << 63 | n for n in range(16, 20))
FAULT, EVAL, MEMSET, PACK = 2**64 - 2**31, 0x1000, 0x2000, 0x3000
FRAMES = {
    (0, MAIN): Frame("main", PYTHON, None, "/srv/app.py", 9, first_line=8),
    (0, SERVE_4): Frame("serve", PYTHON, None, "/srv/app.py", 4, first_line=3),
    (0, SERVE_5): Frame("serve", PYTHON, None, "/srv/app.py", 5, first_line=3),
    (0, LOAD): Frame("load", PYTHON, None, "/v/site-packages/db/io.py", 2, first_line=1),
    (0, FAULT): Frame("do_fault", KERNEL, "[kernel]"),
    (10, EVAL): Frame("eval\n", module="/bin/python3.11", start=1),
    (10, MEMSET): Frame("memset", module="/lib/libc.so.6", file="memset.S", line=70, start=1),
    (10, PACK): Frame("pack", module="/v/codec.so", file="codec.c", line=20, start=1, first_line=18),
}
STACKS = [
    (100, [FAULT, MEMSET, SERVE_4, MAIN, EVAL]),
    (20, [LOAD, EVAL, SERVE_5, MAIN, EVAL]),
    (3, [PACK, LOAD, LOAD, MAIN, EVAL]),
    (4000, [EVAL]),
]


def save(kernel, folder, frames=FRAMES):
    stored.store(str(kernel.save(folder)), stored.Symbols({at: [(0, each)] for at, each in frames.items()}))
    return folder


@pytest.fixture
def trace(tmp_path):
    kernel = Machine()
    for period, stack in STACKS:
        ip = next(word for word in stack if not MAIN <= word <= LOAD)
        kernel.emit(0, "cycles", ip=ip, pid=10, tid=10, period=period, callchain=stack)
    return save(kernel, tmp_path / "t")


def sums(trace, *options, measure="cycles"):
    return {
        name: (row["total"][measure], row["self"][measure]) for name, row in rows(trace, *options).items()
    }


def test_a_line_has_what_the_interpreter_and_the_kernel_did_for_it(trace):
    assert sums(trace, "--by", " Line") == {
        "/srv/app.py:4": (100, 100),
        "/srv/app.py:5": (20, 0),
        "/srv/app.py:9": (123, 0),
        "/v/site-packages/db/io.py:2": (23, 20),
        "codec.c:20": (3, 3),
        "eval\n (no line)": (4000, 4000),
    }
    row = rows(trace, "--by", "frame:line")["/srv/app.py:4"]
    assert (row["file"], row["line"]) == ("/srv/app.py", 4)


def test_files_modules_and_functions(trace):
    assert sums(trace, "--by", "file")["/srv/app.py"] == (123, 100)
    own = {"[kernel]": 100, "libc.so.6": 0, "app.py": 0, "db/io.py": 20, "codec.so": 3, "python3.11": 4000}
    assert totals(trace, "--by", "module", measure="cycles", figure="self") == own
    assert list(rows(trace))[-3:] == ["main", "serve", "memset"]
    row = rows(trace)["serve"]
    assert (row["file"], row["line"], row["total"]["cycles"]) == ("/srv/app.py", 3, 120)


def test_a_field_keeps_its_name_and_the_report_says_so(trace):
    app = Process()
    app.span("parse", 5, line=77)
    app.save(trace.parent / "program")
    answer = json.loads(pmutrace("report", trace.parent, "--by", "line", "--json").stdout)
    assert [row["name"] for row in answer["rows"]] == ["77"]
    assert "--by frame:line" in answer["notes"][0]
    assert "codec.c:20" in rows(trace.parent, "--by", "frame:line")
    assert (
        "record with -g" in pmutrace("report", trace.parent / "program", "--by", "file", check=False).stderr
    )


def test_callers_add_up_through_the_interpreter_and_through_recursion(trace):
    assert list(sums(trace, "--callers", "load").items()) == [("serve", (20, 20)), ("main", (3, 0))]
    assert sums(trace, "--callers", "load", "--by", "line") == {
        "/srv/app.py:5": (20, 20),
        "/srv/app.py:9": (3, 0),
    }
    assert sums(trace, "--callers", "do_fault") == {"memset": (100, 100)}
    assert "did you mean 'serve'" in pmutrace("report", trace, "--callers", "srve", check=False).stderr


def test_the_c_librarys_line_does_not_get_the_cost_of_code_without_lines(tmp_path):
    start = 0x4000
    frames = FRAMES | {(10, start): Frame("start", module="/lib/libc.so.6", file="start.c", line=58, start=2)}
    kernel = Machine()
    for period, stack in (5, [FAULT, EVAL, start]), (70, [FAULT, MEMSET, EVAL, start]), (900, [FAULT, start]):
        kernel.emit(0, "cycles", ip=FAULT, pid=10, tid=10, period=period, callchain=stack)
    own = totals(save(kernel, tmp_path / "t", frames), "--by", "line", measure="cycles", figure="self")
    assert own == {"eval\n (no line)": 5, "memset.S:70": 70, "start.c:58": 900}


@pytest.mark.parametrize("callee", ["memset", "do_fault"])
def test_callers_by_line_of_a_function_that_has_no_row_by_line(trace, callee):
    assert totals(trace, "--callers", callee, "--by", "line", measure="cycles") == {"/srv/app.py:4": 100}


@pytest.mark.parametrize(
    "typed", ["shop::table<...>::grow", "shop::tab...::grow #2", "table<int, pair<a, b>>::grow"]
)
def test_callers_takes_a_name_as_a_table_shortens_it(tmp_path, typed):
    kernel = Machine()
    kernel.emit(0, "cycles", ip=PACK, pid=10, tid=10, period=7, callchain=[PACK, MAIN])
    frames = FRAMES | {(10, PACK): Frame("shop::table<int, pair<a, b>>::grow", module="/v/shop.so", start=1)}
    assert sums(save(kernel, tmp_path / "t", frames), "--callers", typed) == {"main": (7, 7)}


def test_our_own_wrapper_is_not_a_caller(tmp_path):
    kernel = Machine()
    kernel.emit(0, "cycles", ip=PACK, pid=10, tid=10, period=7, callchain=[LOAD, PACK, MAIN])
    wrapper = Frame("run_job", module="/v/pmutrace/_native/tracer.so", file="jobs.c", line=3, start=1)
    trace = save(kernel, tmp_path / "t", FRAMES | {(10, PACK): wrapper})
    assert list(rows(trace, "--callers", "load")) == ["main"]
    assert list(rows(trace, "--callers", "load", "--by", "line")) == ["/srv/app.py:9"]


def test_callers_of_a_span(tmp_path):
    app = Process()
    for outer, counts in {"read": [1, 2], "write": [40]}.items():
        span = app.begin(outer)
        for count in counts:
            app.span("query", count)
        app.end(span)
    found = rows(app.save(tmp_path / "t"), "--callers", "query")
    assert {n: (r["calls"], *r["total"].values()) for n, r in found.items()} == {
        "write": (1, 40),
        "read": (2, 3),
    }


def test_folded_stacks_can_say_each_frames_kind(trace):
    lines = pmutrace("export", trace, "--format", "folded", "--kinds", "-o", "-").stdout.splitlines()
    assert r"eval\n;main_[p];serve_[p];memset;do_fault_[k] 100" in lines


def test_view_arrow_and_parquet_give_the_same_frames(trace, tmp_path):
    stacks = [event["stack"] for event in view(trace)]
    assert [frame["kind"] for frame in stacks[0]] == ["kernel", "native", "python", "python", "native"]
    opened = library.open_trace(trace)
    assert [event.stack for event in opened] == opened.to_arrow()["stack"].to_pylist() == stacks
    pmutrace("export", trace, "--format", "parquet", "-o", tmp_path / "t.parquet")
    assert pyarrow.parquet.read_table(tmp_path / "t.parquet")["stack"].to_pylist() == stacks
    lines = pmutrace("view", trace).stdout.splitlines()
    assert lines[2].endswith(r'"main (/srv/app.py:9)", "eval\n (python3.11)" ] }') and len(lines) == 4


@pytest.mark.needs("node")
def test_perfetto_has_each_samples_stack(trace, tmp_path):
    pmutrace("export", trace, "--format", "perfetto", "-o", tmp_path / "t.pftrace")
    query = """select f.name, m.name, c.depth from perf_sample
        join stack_profile_callsite c on c.id = callsite_id join stack_profile_frame f on f.id = frame_id
        join stack_profile_mapping m on m.id = mapping order by ts"""
    [found] = ask(tmp_path / "t.pftrace", query)
    assert [(name, module.lstrip("/"), depth) for name, module, depth in found] == [
        *(("do_fault", "[kernel]", 4), ("load", "[python]", 4)),
        *(("pack", "v/codec.so", 4), ("eval\n", "bin/python3.11", 0)),
    ]


@pytest.mark.needs("node")
def test_perfetto_has_the_stack_of_a_switch(tmp_path):
    kernel = Machine()
    switch(kernel, 10, 0, [FAULT, MAIN])
    switch(kernel, 0, 10)
    pmutrace("export", save(kernel, tmp_path / "t"), "--format", "perfetto", "-o", tmp_path / "t.pftrace")
    [[(text,)]] = ask(tmp_path / "t.pftrace", "select string_value from args where key = 'debug.stack'")
    assert text == "kernel: do_fault (kernel)\npython: main (/srv/app.py:9)"


def switch(kernel, before, after, stack=(), state=1):
    kernel.context = {"pid": before, "tid": before, "wait": 4, "callchain": list(stack)}
    kernel.switch(0, before, after, state)


def test_a_wait_weighs_its_time_until_the_thread_is_back(tmp_path):
    kernel = Machine()
    for line, time in [(SERVE_4, 500), (SERVE_5, 30), (SERVE_4, 200)]:
        switch(kernel, 10, 0, [line, MAIN])
        kernel.now += time - 1
        switch(kernel, 0, 10)
        kernel.now += 9999
    switch(kernel, 10, 11, [LOAD], state=0x10)  # It ends.
    switch(kernel, 11, 0, [MAIN])  # It waits until the trace ends.
    kernel.now += 6
    switch(kernel, 0, 12)
    trace = save(kernel, tmp_path / "t")
    assert sums(trace, measure="off-cpu") == {"serve": (730, 730), "main": (737, 7)}
    assert next(iter(sums(trace, "--by", "line", measure="off-cpu").items())) == ("/srv/app.py:4", (700, 700))
    assert pmutrace("export", trace, "--format", "folded", "-o", "-").stdout == "main 7\nmain;serve 730\n"
    assert "730 ns" in pmutrace("report", trace).stdout


def test_a_wait_whose_end_was_lost_is_marked(tmp_path):
    kernel = Machine()
    switch(kernel, 10, 0, [LOAD])
    kernel.lose(2)
    switch(kernel, 10, 0, [MAIN])
    assert rows(save(kernel, tmp_path / "t"))["load"]["inexact"] == {"off-cpu": ["lost"]}


def test_another_event_counts_once_at_its_stack_whatever_its_own_pid_field_says(tmp_path):
    kernel = Machine()
    kernel.context = {"pid": 10, "tid": 10, "callchain": [PACK, MAIN]}
    for name in ("syscall_entry_kill", "syscall_exit_kill") * 2:
        kernel.emit(0, name, pid=99)
    trace = save(kernel, tmp_path / "t")
    assert rows(trace)["pack"]["self"] == {"syscall_entry_kill": 2}
    assert [frame["name"] for frame in next(iter(library.open_trace(trace))).stack] == ["pack", "main"]


def test_past_the_limit_the_heaviest_stacks_are_kept_though_they_came_last(tmp_path):
    count = 120_000  # Each light stack makes nine nodes, so the tree is full before the trace ends.
    kernel = Machine()
    kernel.emit(0, "cycles", ip=0, pid=10, tid=10, period=1, callchain=[0] * 10)
    words = range(0x100, 0x100 + 2 * 400, 2)
    events = [(1, [words[n % 7]] * 8 + [words[n % 400], words[n // 400]]) for n in range(count)]
    events.append((10**6, [PACK] * 10))
    layout = struct.Struct("<HQQQQQQ10Q")
    kernel._packet(
        0, b"".join(layout.pack(0, kernel.now, 7, s[0], 10, 10, period, *s) for period, s in events)
    )
    frames = FRAMES | {(10, word): Frame(hex(word)) for word in words}
    summary = summarize(str(save(kernel, tmp_path / "t", frames)), tree=True, buckets=1000)
    own = {path: node.own.get("cycles", 0) for path, node in summary.tree.walk()}
    assert own[("pack",) * 10] == 10**6
    assert sum(own.values()) == 10**6 + count + 1
    assert len(own) <= 100_002 and "heaviest" in summary.notes[0]
