"""Our reader gives the events and values that babeltrace2 gives."""

import json
import os
from pathlib import Path

import pytest
from reader import generated, handmade
from reader.oracle import NEEDS, as_dicts, assert_agrees, assert_same

from pmutrace import open_trace

from support import babeltrace, one_cpu, pmutrace, python, run

HERE = Path(__file__).parent
# A folder of more traces to compare with babeltrace2, such as Babeltrace's own test data.
MORE = os.environ.get("PMUTRACE_TEST_TRACES")


@pytest.mark.parametrize("seed", range(60))
def test_random_layouts_give_the_values_that_were_written(tmp_path, seed):
    expected = generated.write(tmp_path / "trace", seed)
    events = as_dicts(open_trace(tmp_path))
    assert_same([{key: event[key] for key in ("name", "context", "fields")} for event in events], expected)
    table = open_trace(tmp_path).to_arrow()
    table.validate(full=True)
    for row, event in zip(table.to_pylist(), expected, strict=True):
        for key, value in (event["context"] | event["fields"]).items():
            assert holds(row[key], value), key
    chosen = [event for event in events if event["name"] == "e1"]
    rows = [{"timestamp": event["timestamp"], **event["context"], **event["fields"]} for event in chosen]
    assert holds(open_trace(tmp_path).to_arrow("e1").to_pylist(), rows)


def holds(cell, value):
    """Whether a table's cell has this value. A column of mixed types has its values as JSON."""
    if isinstance(cell, str) and not isinstance(value, str):
        return json.loads(cell) == value
    if isinstance(value, list):
        return all(holds(*pair) for pair in zip(cell, value, strict=True))
    if isinstance(value, dict):
        return cell.keys() == value.keys() and all(holds(cell[key], value[key]) for key in value)
    return cell == value


@pytest.mark.needs(*NEEDS)
@pytest.mark.parametrize("seed", range(8))
def test_random_layouts_print_as_babeltrace_prints_them(tmp_path, seed):
    for number in range(5):
        generated.write(tmp_path / str(number), seed * 5 + number, tame=True)
        assert_same(
            pmutrace("view", tmp_path / str(number)).stdout.splitlines(), babeltrace(tmp_path / str(number))
        )


@pytest.mark.needs(*NEEDS)
def test_our_layout_with_losses_and_ties(tmp_path):
    streams = [
        [handmade.packet([handmade.tick(n), handmade.tock(n)], n * 2, n, cpu, padding=n) for n in range(4)]
        for cpu in (2, 0, 1)
    ]
    assert len(assert_agrees(handmade.write(tmp_path, *streams))) == 24


@pytest.mark.needs(*NEEDS)
def test_stored_lttng_trace_with_counters():
    assert len(assert_agrees(HERE / "samples/lttng-ust-counters")) == 120
    (part,) = open_trace(HERE / "samples/lttng-ust-counters")._reader.parts
    assert [counter.spec for counter in part.counters] == ["page-fault", "task-clock", "context-switches"]


@pytest.mark.needs(*NEEDS)
def test_a_trace_that_babeltrace_wrote(tmp_path):
    babeltrace(HERE / "samples/format-1", "--output-format=ctf", "--output", tmp_path)
    assert assert_agrees(tmp_path) == as_dicts(open_trace(HERE / "samples/format-1"))


@pytest.mark.needs(*NEEDS)
@pytest.mark.parametrize("folder", sorted(Path(MORE).iterdir()) if MORE else [], ids=lambda path: path.name)
def test_more_traces(folder):
    if run("babeltrace2", folder, check=False).returncode == 0:
        assert_agrees(folder)
    else:
        pmutrace("view", folder, check=False)


PROGRAM = """
import mmap, os, pmutrace
request = pmutrace.tracepoint("web:request", route=str, size=int, share=float)
child = os.fork()
for n in range(300):
    with pmutrace.span("handle"):
        mmap.mmap(-1, 4096)[0] = 1
        request(f'/é/"{n}"', -n, n / 7)
if child:
    os.wait()
"""


def on_one_cpu():
    """A command that runs on one CPU, so that no two of its events share a timestamp.

    CTF gives such events no order, and readers differ on it.
    """
    return [*one_cpu(), *python(PROGRAM)]


@pytest.mark.needs(*NEEDS)
def test_a_recording_of_python(tmp_path):
    contexts = ["-tvtid", "-tprocname", "-tperf:thread:page-faults", "-tperf:thread:task-clock"]
    pmutrace("record", "-o", tmp_path / "trace", *contexts, "--", *on_one_cpu())
    events = assert_agrees(tmp_path / "trace")
    assert sum(event["name"] == "web:request" for event in events) == 600


@pytest.mark.needs("bpf", *NEEDS)
def test_a_recording_of_both_domains(tmp_path):
    events = ["-e", "sched:sched_switch", "-e", "sched:sched_process_exec", "-e", "sched:sched_process_fork"]
    contexts = ["-t", "prio", "-t", "procname", "-t", "perf:page-faults"]
    pmutrace("record", "-o", tmp_path / "trace", *events, *contexts, "--", *on_one_cpu())
    names = {event["name"] for event in assert_agrees(tmp_path / "trace")}
    assert names >= {"sched_switch", "sched_process_exec", "web:request"}


@pytest.fixture(scope="module")
def lttng_traces(tmp_path_factory):
    """Traces from a session daemon of our own, which sees no other process, socket or shared memory."""
    folder = tmp_path_factory.mktemp("lttng")
    source = HERE / "producers"
    run("gcc", "-I", source, source / "lttng_app.c", "-o", folder / "app", "-llttng-ust", "-ldl")
    apart = ["unshare", "--mount", "--net", "--pid", "--mount-proc", "--kill-child"]
    run(*apart, "sh", source / "lttng_record.sh", cwd=folder, env=os.environ | {"LTTNG_HOME": str(folder)})
    return folder


@pytest.mark.needs("root", "gcc", "lttng-sessiond", *NEEDS)
@pytest.mark.parametrize("session", ["plain", "per-pid", "files", "chunks", "lossy", "snapshots"])
def test_fresh_lttng_traces(lttng_traces, session):
    events = assert_agrees(lttng_traces / session)
    written, lost = (
        sum(event["name"] == "app:all" for event in events),
        open_trace(lttng_traces / session).lost_events,
    )
    if session == "lossy":
        assert lost > 0
        assert written + lost == 10_000
    else:
        assert written == 400


@pytest.mark.needs("gcc", "barectf", *NEEDS)
def test_a_fresh_barectf_trace(tmp_path):
    source = HERE / "producers"
    (tmp_path / "trace").mkdir()
    run("barectf", "generate", "--metadata-dir", "trace", source / "barectf.yaml", cwd=tmp_path)
    run("gcc", "-I.", source / "barectf_app.c", "barectf.c", "-o", "app", cwd=tmp_path)
    (tmp_path / "trace/stream").write_bytes(bytes.fromhex(run(tmp_path / "app").stdout))
    events = assert_agrees(tmp_path / "trace")
    assert [event["fields"]["small"] for event in events] == [n % 16 - 8 for n in range(200)]
