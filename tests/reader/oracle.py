"""Compare every way of reading a trace with babeltrace2."""

import json
import re
from pathlib import Path

from pmutrace import open_trace

from support import pmutrace, run, view

NEEDS = ("babeltrace2", "/usr/lib/python3/dist-packages/bt2")


def as_dicts(events):
    return [
        {"timestamp": e.timestamp, "name": e.name, "context": e.context, "fields": e.fields} for e in events
    ]


def assert_same(ours, theirs):
    """The same as ==, but it is quick to show the first difference between two long lists."""
    for number, (one, other) in enumerate(zip(ours, theirs, strict=False)):
        assert one == other, f"event {number}:\n{one!r}\n{other!r}"
    assert len(ours) == len(theirs)


def assert_agrees(path):
    """Compare the text, the JSON, Python's values, Arrow and the losses. Returns the events."""
    printed = run("babeltrace2", path)
    assert_same(pmutrace("view", path).stdout.split("\n"), printed.stdout.split("\n"))

    dump = run("/usr/bin/python3", "-I", Path(__file__).with_name("bt2_dump.py"), path).stdout
    expected = [json.loads(line) for line in dump.splitlines()]
    trace = open_trace(path)
    assert_same(as_dicts(trace), expected)
    assert_same(view(path), expected)
    assert trace.damage == []

    for name in {event["name"] for event in expected}:
        table = trace.to_arrow(name)
        table.validate(full=True)
        events = [event for event in expected if event["name"] == name]
        assert table["timestamp"].to_pylist() == [event["timestamp"] for event in events]
        for key, value in (events[0]["context"] | events[0]["fields"]).items():
            if not isinstance(value, dict) and key != "timestamp":
                assert_same(table[key].to_pylist(), [(e["context"] | e["fields"]).get(key) for e in events])

    assert trace.lost_packets == sum(map(int, re.findall(r"discarded (\d+) packet", printed.stderr)))
    counted = sum(map(int, re.findall(r"discarded (\d+) event", printed.stderr)))
    # babeltrace2 gives no number for the loss in a stream's first packet.
    assert trace.lost_events > counted if "may have" in printed.stderr else trace.lost_events == counted
    return expected
