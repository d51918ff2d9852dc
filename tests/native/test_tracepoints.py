"""`record` on unchanged LTTng-UST programs."""

import json
import os
import shutil
from collections import Counter

import pytest
from native.building import NEEDS_LTTNG_UST, build, record

from support import babeltrace, pmutrace, python, run, view

pytestmark = NEEDS_LTTNG_UST


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "trace"


def numbers(trace, name="app:tick"):
    return [event["fields"]["n"] for event in view(trace, name)]


def test_our_reader_gives_the_values_of_every_type(app, trace):
    record(trace, app, "fields")
    events = view(trace)
    assert len(events) == len(babeltrace(trace)) == 18
    wanted = {"s8": -3, "u16": 65533, "u64": 2**64 - 3, "net": -513, "single": -0.75, "twice": -1.0}
    assert {name: events[1]["fields"][name] for name in wanted} == wanted
    wanted = {"array": [1, -2, 300], "array_text": "abcde", "sequence_text": "abc", "net": [256, -257, 11265]}
    assert {name: events[8]["fields"][name] for name in wanted} == wanted
    assert "secret" not in events[11]["fields"]


@pytest.mark.parametrize(
    ("condition", "wanted"),
    [
        ("s8 == -3 && u16 == 65533 && net == -513 && single == -0.75 && twice < 0", ["numbers"]),
        ("colour == 6 || colour == 10", ["numbers", "numbers"]),
        ('string == "abc*" && array_text == "abcde" && sequence_text == "abc" && n == 3', ["lists"]),
        ("sequence[2] == 300 && array[1] == -2 && array_net[0] == 256", ["lists", "lists"]),
        ("sequence[7] == 8", ["lists"]),
        ('secret == -2 && word == "two" && more[1] == 300 && half == 1.0', ["hidden"]),
        ('start == "on" && tint == 1 && shown[0] == 1 && n == 1', ["hidden"]),
        ('msg == "42 and*" && $ctx.procname == "app" && $ctx.ip != 0', ["event"]),
    ],
)
def test_filters_see_every_type(app, trace, condition, wanted):
    record(trace, "--filter", condition, app, "fields")
    assert [event["name"].partition(":")[2] for event in view(trace)] == wanted


def test_every_context_has_a_value(app, trace):
    names = [
        "vpid",
        "vtid",
        "procname",
        "pthread_id",
        "cpu_id",
        "ip",
        "thread_name",
        "task_name",
        "vuid",
        "net_ns",
    ]
    record(trace, *(f"--type={name}" for name in [*names, "$app.a:b", "$app.a:c"]), app, "nested")
    context = view(trace, "app:outer")[0]["context"]
    assert context["vpid"] == context["vtid"] > 0
    assert context["procname"] == context["thread_name"] == "app"
    assert (context["vuid"], context["net_ns"]) == (os.getuid(), os.stat("/proc/self/ns/net").st_ino)
    assert context["ip"] and context["pthread_id"] and context["task_name"] == ""


def test_a_fields_expression_may_hit_a_tracepoint(app, trace):
    record(trace, app, "nested")
    assert [event["fields"] for event in view(trace)] == [{"n": 7}, {"a": 1, "b": 2}]


def test_known_page_faults_in_several_threads_are_right_within_five(app, trace):
    record(trace, "-t", "perf:thread:page-faults", app, "faults")
    before, after = (
        {each["fields"]["n"]: each["context"]["perf_thread_page_faults"] for each in view(trace, name)}
        for name in ("app:tick", "app:tock")
    )
    assert {n: after[n] - before[n] for n in before} == {
        n: pytest.approx(n, abs=5) for n in (100, 200, 300, 400)
    }


def test_threads_that_end_keep_their_own_ids_and_give_back_their_descriptors(app, trace):
    wrapped = {**os.environ, "LD_PRELOAD": "liblttng-ust-libc-wrapper.so.1"}
    done = record(trace, "-t", "vtid", "-t", "perf:thread:cpu-migrations", app, "brief_threads", env=wrapped)
    events = view(trace, "app:tick")
    assert len(events) == 200
    assert all(event["context"]["vtid"] == event["fields"]["n"] for event in events)
    assert int(done.stdout) < 100


def test_fork_and_exec_are_followed(app, trace):
    record(trace, "-t", "vpid", app, "family")
    events = view(trace, "app:tick")
    assert [event["fields"]["n"] for event in events] == [1, 2, 7, 3]
    parent, child, after_exec, again = (event["context"]["vpid"] for event in events)
    assert parent == again != child == after_exec


def test_a_fork_exits_though_another_thread_was_in_a_probe(app, trace):
    record(trace, "--filter", "n > 0", app, "busy_forks")
    assert numbers(trace, "app:tock") == list(range(1, 21))


def test_sigkill_loses_no_finished_event(app, trace):
    record(trace, app, "killed", check=137)
    assert numbers(trace) == list(range(1000))


def test_a_plugin_is_recorded_each_time_that_it_is_loaded(plugin, tmp_path, trace):
    record(trace, "--native", build("host.c", tmp_path / "host", "-ldl"), plugin)
    assert numbers(trace) == [7, 7, 7]


def test_lttng_is_found_behind_another_library(plugin, tmp_path, trace):
    (source := tmp_path / "main.c").write_text("int inner(void); int main(void) { inner(); }")
    record(trace, build(source, tmp_path / "main", plugin))
    assert numbers(trace) == [7]


def test_python_and_its_extension_give_one_trace(plugin, trace):
    source = f"""
        import ctypes, pmutrace
        inner = ctypes.CDLL({str(plugin)!r}).inner
        with pmutrace.span("around"):
            inner()
    """
    record(trace, "--native", *python(source))
    assert [event["name"] for event in view(trace)] == ["span:begin", "app:tick", "span:end"]
    assert len(babeltrace(trace)) == 3
    assert "around" in json.dumps(json.loads(pmutrace("report", trace, "--json").stdout))


@pytest.mark.parametrize("what", ["returns", "jump", "once", "fork"])
def test_a_signal_handler_may_hit_tracepoints_whatever_else_it_does(app, trace, what):
    done = record(trace, "-t", "vpid", "-t", "perf:thread:page-faults", app, "signals", what)
    handled, ticks = map(int, done.stdout.split())
    events = view(trace)
    assert [each["fields"]["n"] for each in events if each["name"] == "app:tock"] == list(range(handled))
    own = Counter(each["name"] for each in events if each["context"]["vpid"] == events[0]["context"]["vpid"])
    # A jump may leave a tracepoint before it has called the tracer.
    assert ticks - (handled if what == "jump" else 0) <= own["app:tick"] <= ticks


def test_a_signal_handler_may_exit(app, trace):
    assert record(trace, app, "signals", "exit").stdout == "1\n"
    assert numbers(trace, "app:tock") == [0]


def test_queued_signals_keep_their_order_and_values(app, trace):
    # The filter keeps the trace small, however long the sender has to wait for a CPU.
    record(trace, "--filter", "n > 0", app, "queued")
    assert numbers(trace, "app:tock") == list(range(1, 500))


def test_written_plus_lost_is_emitted(app, trace):
    said = pmutrace("record", "-o", trace, "--max-size", "8k", "-t", "vtid", app, "killed", check=137).stderr
    written = len(numbers(trace))
    assert 0 < written < 1000
    assert f"{written} events written, {1000 - written} lost" in said


def test_an_older_lttng_is_named(tmp_path, trace):
    (source := tmp_path / "main.c").write_text("int main(void) { return 3; }")
    old = build(source, tmp_path / "liblttng-ust.so.0", "-shared")
    program = build(source, tmp_path / "old", "-Wl,--no-as-needed", old)
    assert "old were not recorded: it uses LTTng-UST 2.12 or older" in record(trace, program, check=3).stderr


@pytest.mark.needs("root")
def test_a_setuid_program_runs_and_is_named(app, tmp_path, trace):
    copy = shutil.copy(app, tmp_path)
    os.chown(copy, 65534, -1)
    os.chmod(copy, 0o4755)
    done = record(trace, copy, "lines", input="")
    assert done.stdout == "ready\n"
    assert "it is setuid" in done.stderr


def test_the_library_has_no_python_and_does_not_allocate():
    library = pmutrace("config", "--preload").stdout.strip()
    needed = {line.split()[-1].partition("@")[0] for line in run("nm", "-Du", library).stdout.splitlines()}
    assert "mmap" in needed or "mmap64" in needed
    assert not needed & {"malloc", "calloc", "realloc", "free", "pthread_mutex_lock"}
    # These would have the loader find a thread's variables. The linker may name __tls_get_addr without them.
    relocations = run("readelf", "-rW", library).stdout
    assert [kind for kind in ("DTPMOD", "TLSDESC") if kind in relocations] == []
    assert not [name for name in needed if "Py" in name]


def test_a_counter_alone_is_enough_for_a_report(app, trace):
    record(trace, "-t", "perf:thread:page-faults", app, "fields")
    counts = [event["context"]["perf_thread_page_faults"] for event in view(trace)]
    report = json.loads(pmutrace("report", trace, "--json").stdout)
    assert report["notes"] == []
    assert sum(row["total"]["perf_thread_page_faults"] for row in report["rows"]) == counts[-1] - counts[0]
