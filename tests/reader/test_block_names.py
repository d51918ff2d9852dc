"""`rwbs` gives a block event's letters, whichever way pmutrace stored them."""

import json

import pytest
from analysis.synthetic import Machine, Process, report

from pmutrace import open_trace

from support import pmutrace


def stored(folder, name="block_rq_issue", **fields):
    machine = Machine()
    machine.emit(0, name, **fields)
    return machine.save(folder)


@pytest.mark.parametrize(
    ("fields", "shown"),
    [({"rwbs": 33, "rwbs_text": "WS"}, {"rwbs_flags": 33, "rwbs": "WS"}), ({"rwbs": "WS"}, {"rwbs": "WS"})],
)
def test_every_way_to_read_gives_the_letters(tmp_path, fields, shown):
    trace = stored(tmp_path / "t", **fields)
    [event] = open_trace(trace)
    assert (event["rwbs"], event.fields) == ("WS", shown)
    assert json.loads(pmutrace("view", "--json", trace).stdout)["fields"] == shown
    assert open_trace(trace).to_arrow().select(list(shown)).to_pylist() == [shown]
    assert [row["name"] for row in report(trace, "--by", "rwbs")["rows"]] == ["WS"]


def test_other_events_and_other_tracers_keep_their_names(tmp_path):
    fields = {"rwbs": 33, "rwbs_text": "WS"}
    stored(tmp_path / "probe", "submit", **fields)
    stored(tmp_path / "ours", **fields)
    foreign = stored(tmp_path / "theirs", **fields) / "metadata"
    foreign.write_text(foreign.read_text().replace("pmutrace_format", "other_format"))
    process = Process()
    process.emit("block_rq_issue", **fields)
    process.save(tmp_path / "user")
    assert sorted(str(event["rwbs"]) for event in open_trace(tmp_path)) == ["33", "33", "33", "WS"]
