"""Reading perf.data files that the tests write byte by byte."""

import json
import subprocess

import pytest
import zstandard
from perfdata.writer import CALLCHAIN, EVERY_FIELD, KERNEL_MARK, KNOCK, READ, USER_MARK, USUAL, Writer

from pmutrace import Error, open_trace
from pmutrace.trace.perfdata import records

from support import PMUTRACE, pmutrace


@pytest.fixture
def saved(tmp_path):
    def saved(data):
        (tmp_path / "perf.data").write_bytes(data)
        return tmp_path / "perf.data"

    return saved


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("form", [Writer.as_file, Writer.as_pipe])
@pytest.mark.parametrize("is_compressed", [False, True])
def test_every_field_is_decoded_or_skipped(saved, order, form, is_compressed):
    writer = Writer(EVERY_FIELD, [(2, 77), (0, 1)], order)
    writer.describe_tracepoint()
    writer.name(1, "worker")
    writer.sample(5, cpu=3, counts=[40, 900], chain=[KERNEL_MARK, 2**63 + 1, USER_MARK, 0x1234])
    if is_compressed:
        writer.compress(piece=7)
    [event] = open_trace(saved(form(writer)))
    assert (event.name, event.timestamp) == ("house:knock", 5)
    assert event.context == {"cpu_id": 3, "procname": "worker", "perf_cpu_instructions": 900}
    assert event.fields == {
        "ip": 0x1234,
        "pid": 7,
        "tid": 7,
        "period": 40,
        "addr": 0xADD,
        "stack_cut": 0,
        "_callchain_length": 2,
        "callchain": [2**63 + 1, 0x1234],
        "weight": 14,
        "data_src": 15,
        "transaction": 17,
        "phys_addr": 19,
        "cgroup": 21,
        "data_page_size": 22,
        "code_page_size": 23,
        "_branch_from_length": 2,
        "branch_from": [10, 12],
        "_branch_to_length": 2,
        "branch_to": [11, 13],
        **KNOCK,
    }
    assert [frame["kind"] for frame in event.stack] == ["kernel", "native"]


def test_names_forks_and_mappings_apply_in_time_order(saved):
    writer = Writer()
    for time, tid in ((15, 7), (25, 8), (35, 7), (45, 7), (46, 8)):
        writer.sample(time, tid=tid)
    writer.end_round()
    writer.name(10, "first")
    writer.map(11, "/none/one")
    writer.fork(20, 8, 7)
    writer.name(30, "second", is_exec=True)
    writer.map(40, "/none/two")
    writer.end_round()
    path = saved(writer.as_file())
    expected = [("first", "[one]")] * 2 + [("second", "[unknown]"), ("second", "[two]"), ("first", "[one]")]
    assert [(event["procname"], event.stack[0]["name"]) for event in open_trace(path)] == expected
    events = map(json.loads, pmutrace("view", path, "--json").stdout.splitlines())
    assert [(event["context"]["procname"], event["stack"][0]["name"]) for event in events] == expected


def test_a_sample_that_comes_rounds_late_is_still_in_order(saved):
    writer = Writer()
    for time in (10, 20, 30, 40, 5):
        writer.sample(time)
        writer.end_round()
    assert [event.timestamp for event in open_trace(saved(writer.as_file()))] == [5, 10, 20, 30, 40]


def test_addresses_of_a_32_bit_kernel_are_not_taken_for_user_space(saved):
    writer = Writer(USUAL | CALLCHAIN)
    writer.map(0, "[kernel.kallsyms]_stext", 0, 2**32 - 1, pid=-1, offset=0xC0008000)
    writer.map(1, "/none/one")
    writer.sample(5, 0xC0010000, chain=[KERNEL_MARK, 0xC0010000, USER_MARK, 0x1234])
    [event] = open_trace(saved(writer.as_file()))
    assert [(frame["kind"], frame["name"]) for frame in event.stack] == [
        ("kernel", "[kernel]"),
        ("native", "[one]"),
    ]


@pytest.mark.parametrize(("by_event", "lost"), [(5, 5), (9, 9), (0, 5)])
def test_a_loss_that_perf_reports_twice_counts_once(saved, by_event, lost):
    writer = Writer()
    writer.sample(10)
    writer.lost(20, 5)
    writer.sample(30)
    writer.side(13, writer.pack("Q", by_event), 0)
    trace = open_trace(saved(writer.as_file()))
    assert (trace.lost_events, trace.losses[0][1:]) == (lost, (5, 0, 10, 20))


def test_a_count_that_a_sample_lacks_is_absent(saved):
    writer = Writer(USUAL | READ, [(0, 0), (0, 1)])
    for time, counts in enumerate([[10, 100], [25], [45, 130]], 1):
        writer.sample(time, counts=counts)
    found = [
        (event["period"], event["perf_cpu_instructions"]) for event in open_trace(saved(writer.as_file()))
    ]
    assert found == [(10, 100), (15, None), (20, 130)]


def test_a_file_with_no_samples_has_its_events_names(saved):
    writer = Writer()
    writer.end_round()
    path = saved(writer.as_file())
    assert (open_trace(path).names, list(open_trace(path).events("cpu-clock"))) == (["cpu-clock"], [])


def test_aux_data_is_skipped_with_a_note(saved):
    writer = Writer()
    writer.record(71, writer.pack("Q32x", 600_000))
    writer.data += b"\xff" * 600_000
    writer.sample(10)
    done = pmutrace("view", saved(writer.as_file()))
    assert (len(done.stdout.splitlines()), "AUX data" in done.stderr) == (1, True)


@pytest.mark.parametrize("form", [Writer.as_file, Writer.as_pipe])
def test_a_cut_file_gives_all_that_is_intact(saved, form):
    writer = Writer()
    for time in range(1, 5):
        writer.sample(time)
    data, size = form(writer), len(writer.data) // 4
    start = data.index(writer.data)
    for end in range(start + 1, len(data), 13):
        whole, rest = divmod(end - start, size)
        trace = open_trace(saved(data[:end]))
        assert bool(trace.damage) == (form is Writer.as_file or rest > 0)
        if trace.damage:
            with pytest.warns(RuntimeWarning):
                assert len(list(trace)) == min(whole, 4)
            assert whole >= 4 or trace.damage[0].offset == start + whole * size
    done = subprocess.run([*PMUTRACE, "report", "-"], input=data[: start + size + 9], capture_output=True)
    assert (done.returncode, f"offset {start + size}".encode() in done.stderr) == (4, True)


def test_the_file_of_a_perf_that_was_killed_is_read_to_its_end(saved):
    writer = Writer()
    writer.features = {}
    writer.sample(1)
    data = writer.as_file()
    done = pmutrace("view", saved(data[:48] + bytes(8) + data[56:]), check=4)
    assert "cpu-clock" in done.stdout and "did not finish" in done.stderr


def test_decompression_stops_at_its_limit(saved, monkeypatch):
    monkeypatch.setattr(records, "FREE_EXPANSION", 1 << 20)
    writer = Writer()
    writer.record(81, zstandard.compress(writer.pack("IHHQ32x", 71, 0, 48, 1 << 40) + bytes(16 << 20)))
    with pytest.raises(Error, match="limit for decompressed data"):
        open_trace(saved(writer.as_file()))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "it is empty"),
        (b"some other kind of file", "does not start as a perf.data file"),
        (Writer().as_file()[:110], "header is cut short"),
        (Writer(1 << 40).as_file(), "does not know"),
    ],
    ids=["empty", "other", "cut", "newer"],
)
def test_what_cannot_be_read_is_refused_with_its_cause(saved, data, cause):
    assert cause in pmutrace("report", saved(data), check=1).stderr
