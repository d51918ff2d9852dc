"""Traces of every format version that was ever written stay readable.

samples/format-N is a recording of both domains, and samples/format-N.jsonl is what bt2_dump.py made of it.

samples/format-2-stacks has stacks as a context and in samples. The paths in its `.symbols.json` files were
changed to start with /example, so that all names must come from the trace. It is a recording of this program,
with whole stacks on `getppid` and with a copy of 512 bytes on each context switch:

    import os, time
    def inner():
        os.getppid()
        time.sleep(0.01)
    def outer():
        inner()
    outer()
"""

import json
import re
from pathlib import Path

import pytest
from reader.oracle import as_dicts, assert_same

from pmutrace import open_trace
from pmutrace.trace import model

from support import pmutrace, python

SAMPLES = Path(__file__).with_name("samples")


@pytest.mark.parametrize("version", range(1, model.FORMAT_VERSION + 1))
def test_the_stored_sample_gives_its_events(version):
    trace = open_trace(SAMPLES / f"format-{version}")
    expected = [json.loads(line) for line in (SAMPLES / f"format-{version}.jsonl").read_text().splitlines()]
    assert_same(as_dicts(trace), expected)
    assert trace.to_arrow("app:every")["text"].to_pylist() == ['é "0"', 'é "1"', 'é "2"']
    assert (trace.losses, trace.damage) == ([], [])
    assert {part.env["pmutrace_format"] for part in trace._reader.parts} == {version}
    assert {(counter.spec, counter.scope) for part in trace._reader.parts for counter in part.counters} == {
        ("page-faults", "cpu"),
        ("page-faults", "thread"),
        ("task-clock", "thread"),
    }


@pytest.mark.parametrize("version", range(1, model.FORMAT_VERSION + 1))
def test_the_stored_sample_gives_its_report(version):
    report = json.loads(pmutrace("report", SAMPLES / f"format-{version}", "--json").stdout)
    calls = {row["name"]: row["calls"] for row in report["rows"]}
    assert (calls["outer"], calls["inner"]) == (3, 3)


def test_the_stored_sample_with_stacks_opens_whole():
    trace = open_trace(SAMPLES / "format-2-stacks")
    expected = [json.loads(line) for line in (SAMPLES / "format-2-stacks.jsonl").read_text().splitlines()]
    assert_same(as_dicts(trace), expected)
    assert (trace.losses, trace.damage) == ([], [])
    stacks = [event.stack for event in trace]
    assert list(map(len, stacks)) == [len(event["callchain"]) for event in trace]
    assert trace.to_arrow()["stack"].to_pylist()[1:] == stacks[1:]

    def frames(stack, kind):
        return [(frame["name"], frame["line"]) for frame in stack if frame["kind"] == kind]

    *_, system_call, sleep = stacks
    assert frames(system_call, "python") == [("inner", 3), ("outer", 6), ("<module>", 7)]
    assert frames(sleep, "python") == [("inner", 4), ("outer", 6), ("<module>", 7)]
    assert frames(sleep, "kernel")[:2] == [("schedule", None), ("do_nanosleep", None)]
    whole, cut = frames(system_call, "native"), frames(sleep, "native")
    assert (whole[0], whole[-1]) == (("getppid", 93), ("_start", None))
    assert (cut[0], cut[-1]) == (("clock_nanosleep", 71), ("[cut]", None))


def declarations(trace):
    """The blocks of a user trace's metadata that do not depend on the machine or the order of events."""
    (path,) = trace.glob("ust/*/*/metadata")
    blocks = re.findall(r"^(?:trace|stream|event) \{.*?^\};", path.read_text(), re.DOTALL | re.MULTILINE)
    return {re.sub(r"\tid = \d+;", "", block) for block in blocks}


def test_what_is_written_today_has_the_layout_of_the_newest_sample(tmp_path):
    program = """
        import pmutrace
        every = pmutrace.tracepoint("app:every", number=int, share=float, flag=bool, text=str, data=bytes)
        with pmutrace.span("outer"):
            every(1, 0.5, True, "", b"")
    """
    contexts = ["-tvtid", "-tprocname", "-tperf:thread:page-faults", "-tperf:thread:task-clock"]
    pmutrace("record", "-o", tmp_path / "trace", *contexts, "--", *python(program))
    assert declarations(tmp_path / "trace") >= declarations(SAMPLES / f"format-{model.FORMAT_VERSION}")
