"""What `open_trace` gives for traces with known contents."""

import itertools
import struct
import sys

import pytest
from reader import handmade
from reader.handmade import EPOCH, bare, packet, tick, ticks, tock, write

from pmutrace import Error, open_trace
from pmutrace.trace import model

from support import run


def test_an_event_has_its_name_time_contexts_and_fields(tmp_path):
    (event,) = open_trace(write(tmp_path, [packet([tick(5, "é".encode(), faults=7)], cpu=3)]))
    assert (event.name, event.timestamp) == ("tick", EPOCH + 5)
    assert (event.context, event.fields) == ({"cpu_id": 3, "perf_cpu_faults": 7}, {"n": 5, "note": "é"})
    assert (event["cpu_id"], event["n"], event.get("n"), event.get("no"), event.get("no", 1)) == (
        3,
        5,
        5,
        None,
        1,
    )
    assert "note" in event
    assert "no" not in event
    assert "'note': 'é'" in repr(event)
    with pytest.raises(KeyError, match="no"):
        event["no"]


def test_events_outlive_their_trace_and_passes_are_independent(tmp_path):
    trace = open_trace(write(tmp_path, [packet([tick(n, b"%d" % n) for n in range(50_000)])]))
    pairs = list(zip(trace, trace, strict=True))
    del trace
    assert all(one["note"] == other["note"] == str(n) for n, (one, other) in enumerate(pairs))


def test_a_counter_that_was_not_read_is_none(tmp_path):
    trace = open_trace(write(tmp_path, [packet([tick(1, faults=model.UNREAD), tick(2, faults=0)])]))
    assert [event["perf_cpu_faults"] for event in trace] == [None, 0]
    assert trace.to_arrow("tick")["perf_cpu_faults"].to_pylist() == [None, 0]
    assert b'"perf_cpu_faults": null' in trace._reader.cursor().json()
    assert trace._reader.parts[0].counters == (handmade.FAULTS,)


def test_the_largest_integer_is_a_value_outside_counters(tmp_path):
    trace = open_trace(bare(tmp_path, "u64 perf_cpu_x;", b"\xff" * 8))
    assert (
        [event["perf_cpu_x"] for event in trace] == trace.to_arrow()["perf_cpu_x"].to_pylist() == [2**64 - 1]
    )


def test_streams_and_folders_merge_in_time_order(tmp_path):
    for folder in range(3):
        streams = [[packet([tick(t) for t in range(folder * 2 + cpu, 600, 6)], cpu=cpu)] for cpu in range(2)]
        write(tmp_path / f"deep/{folder}", *streams)
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    (tmp_path / "deep/0/.hidden").write_text("not a stream")
    assert [event["n"] for event in open_trace(tmp_path)] == list(range(600))


def test_the_files_of_one_stream_are_ordered_by_time_not_by_name(tmp_path):
    trace = open_trace(write(tmp_path, *([one] for one in reversed(ticks(12)))))
    assert [event["n"] for event in trace] == list(range(120))
    assert (len(trace._reader.streams), trace.losses, trace.damage) == (1, [], [])


def test_selection_by_name_and_time(tmp_path):
    second = 10**9
    packets = [packet([tick(s * second), tock(s * second + 1)], sequence=s) for s in range(20)]
    trace = open_trace(write(tmp_path, packets))
    assert trace.names == ["tick", "tock"]
    assert {event.name for event in trace.events("tock")} == {"tock"}
    assert len(list(trace.events("t*ck"))) == len(list(trace.events("tick", "tock"))) == 40
    assert len(list(trace.events("*i*k"))) == 20
    assert list(trace.events("x*", "tic*ck", "t?ck*", "*k*c*")) == []
    begin, end = EPOCH + 7 * second + 1, EPOCH + 9 * second
    times = [begin, begin + second - 1, begin + second, end]
    assert [event.timestamp for event in trace.events(begin=begin, end=end)] == times
    assert trace.to_arrow("tick", begin=begin, end=end)["timestamp"].to_pylist() == times[1::2]
    with pytest.raises(Error, match=r"no event is called 'tikc'.*did you mean 'tick'"):
        trace.events("tikc")


def test_losses_have_their_counts_and_times(tmp_path):
    packets = [packet([tick(1), tick(2)], 0, 3), packet([tick(10)], 1, 3), packet([tick(20), tick(21)], 4, 8)]
    trace = open_trace(write(tmp_path, packets))
    assert len(list(trace.events(end=EPOCH + 1))) == 1
    assert (trace.lost_events, trace.lost_packets) == (8, 2)
    assert len(list(trace)) == 5
    found = [(loss.events, loss.packets, loss.begin - EPOCH, loss.end - EPOCH) for loss in trace.losses]
    assert found == [(3, 0, 1, 2), (5, 0, 10, 21), (0, 2, 10, 20)]


def test_every_place_where_events_may_be_missing_is_marked(tmp_path):
    discarded = [0, 4, 4, 4]
    packets = [
        packet([tick(2 * n), tick(2 * n + 1)], n + (n == 3), count) for n, count in enumerate(discarded)
    ]
    steps = itertools.pairwise(open_trace(write(tmp_path, packets)))
    assert [after["n"] for before, after in steps if before._gaps != after._gaps] == [2, 3, 4, 6]


def test_thousands_of_streams_need_few_descriptors_and_little_memory(tmp_path):
    count = 3000
    for number in range(count):
        events = [tick(time, b"x" * 2000) for time in range(number, 10 * count, count)]
        folder = tmp_path / str(number // 2)
        if number % 2 == 0:
            handmade.describe(folder)
        (folder / str(number)).write_bytes(packet(events, cpu=number))
    source = """
import pmutrace, resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
print(sum(event["n"] == n for n, event in enumerate(pmutrace.open_trace(sys.argv[1]))))
print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""
    in_order, kibibytes = map(int, run(sys.executable, "-W", "error", "-c", source, tmp_path).stdout.split())
    assert in_order == 10 * count
    assert kibibytes < 100 * 1024


def test_an_event_may_be_much_larger_than_the_read_window(tmp_path):
    notes = [b"a", b"b" * 3_000_000, b"c"]
    trace = open_trace(write(tmp_path, [packet([tick(n, note) for n, note in enumerate(notes)])]))
    assert [event["note"].encode() for event in trace] == notes


TSDL = {
    "an absolute path": ("struct { u8 n; } s; u8 a[event.fields.s.n];", b"\1\7", {"s": {"n": 1}, "a": [7]}),
    "an outer length": ("u8 n; struct { u8 a[n]; } s[1];", b"\1\7", {"n": 1, "s": [{"a": [7]}]}),
    "an open structure": ("struct { u8 n; u8 a[event.fields.s.n]; } s;", b"\1\7", {"s": {"n": 1, "a": [7]}}),
    "a length in env": ("u8 a[env.two];", b"\1\2", {"a": [1, 2]}),
    "two dimensions": ("u8 a[2][1], b;", b"\1\2\3", {"a": [[1], [2]], "b": 3}),
    "a local type": ("typedef u8 pair[2]; const pair p;", b"\1\2", {"p": [1, 2]}),
    "a pointer alias": ("typealias u8 := void *; void *p;", b"\1", {"p": 1}),
    "a named variant": ("enum tag t; variant choice <t> v;", b"\1hi\0", {"t": 1, "v": "hi"}),
    "underscores": ("u8 _a; u8 a; u8 __b; u8 _struct;", b"\1\2\3\4", {"_a": 1, "a": 2, "_b": 3, "struct": 4}),
    "names an underscore apart": ("u8 _a; u8 __a;", b"\1\2", {"a": 1, "_a": 2}),
    "a signed tag": ("enum : integer { size = 8; signed = 1; } { a = -2 ... 1 } t; variant <t> { u8 a; } v;",
                     b"\xff\5", {"t": -1, "v": 5}),
}  # fmt: skip


@pytest.mark.parametrize("case", TSDL)
def test_tsdl(tmp_path, case):
    fields, data, expected = TSDL[case]
    before = "env { two = 2; }; enum tag : u8 { a, b }; variant choice { u8 a; string b; }; callsite { };"
    assert [event.fields for event in open_trace(bare(tmp_path, fields, data, before))] == [expected]


@pytest.mark.parametrize("order", "<>")
def test_metadata_in_packets_of_either_byte_order(tmp_path, order):
    text = (bare(tmp_path, "u8 n;", b"\7") / "metadata").read_bytes()
    pieces = [text[start : start + 50] for start in range(0, len(text), 50)]
    heads = [struct.pack(f"{order}I20xII3xBB", 0x75D11D57, (37 + len(p)) * 8, 1024, 1, 8) for p in pieces]
    (tmp_path / "metadata").write_bytes(
        b"".join((h + p).ljust(128, b"\0") for h, p in zip(heads, pieces, strict=True))
    )
    assert [(event.timestamp, event["n"]) for event in open_trace(tmp_path)] == [(None, 7)]


def test_metadata_as_an_editor_saves_it(tmp_path):
    path = bare(tmp_path, "u8 n; // a comment\n", b"\7") / "metadata"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert [event["n"] for event in open_trace(tmp_path)] == [7]


def test_reading_imports_nothing_that_records(tmp_path):
    source = "import pmutrace, sys; list(pmutrace.open_trace(sys.argv[1])); print(*sys.modules)"
    modules = run(sys.executable, "-c", source, write(tmp_path, ticks())).stdout.split()
    assert not {"pmutrace.system", "pmutrace.session", "pyarrow"} & set(modules)
