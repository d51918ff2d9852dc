"""`to_arrow` gives typed columns with the values that iteration gives."""

import json
import struct
import sys
import tracemalloc

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reader.handmade import EPOCH, bare, packet, tick, tock, write
from reader.oracle import assert_same

from pmutrace import open_trace
from pmutrace.trace.model import UNREAD

from support import run


def table_of(path, name="*"):
    table = open_trace(path).to_arrow(name)
    table.validate(full=True)
    return table


def test_columns_keep_their_types(tmp_path):
    table = table_of(write(tmp_path, [packet([tick(1, b"a", 9), tock(2)])]), "tick")
    types = {
        "timestamp": "int64",
        "cpu_id": "uint32",
        "perf_cpu_faults": "uint64",
        "n": "uint32",
        "note": "string",
    }
    assert table.schema == pyarrow.schema(types)
    assert table.to_pylist() == [dict(zip(types, [EPOCH + 1, 0, 9, 1, "a"], strict=True))]


def test_a_name_with_no_events_gives_no_rows_and_all_columns(tmp_path):
    assert table_of(write(tmp_path, [packet([tick(1)])]), "tock").shape == (0, 4)


def test_several_names_share_columns_with_nulls_across_batches(tmp_path):
    count = 600_000
    table = table_of(write(tmp_path, [packet([tick(n, b"x") if n % 3 else tock(n) for n in range(count)])]))
    assert table["n"].num_chunks > 2
    assert table["n"].to_pylist() == [n if n % 3 else -n for n in range(count)]
    assert table["note"].to_pylist() == [None, "x", "x"] * (count // 3)
    assert table["event"][-3:].to_pylist() == ["tock", "tick", "tick"]


def test_long_runs_keep_their_order_their_nulls_and_their_text(tmp_path):
    def made(n):
        return tick(n // 2, "é".encode() * (n % 9973 == 0) + b"x" * (n % 19), UNREAD if n % 7919 == 0 else n)

    turns = [[n for n in range(200_000) if n // 1001 % 2 == cpu] for cpu in range(2)]
    streams = [
        [packet([made(n) if n % 50 else tock(n // 2) for n in turns[cpu]], cpu=cpu)] for cpu in range(2)
    ]
    trace = open_trace(write(tmp_path, *streams))
    limits = {"begin": EPOCH + 10, "end": EPOCH + 99_000}
    rows = [{"timestamp": e.timestamp, **e.context, **e.fields} for e in trace.events("tick", **limits)]
    assert_same(trace.to_arrow("tick", **limits).to_pylist(), rows)
    assert len(rows) > 190_000


def test_memory_that_was_made_ready_for_a_later_batch_takes_longer_text_and_nulls(tmp_path, monkeypatch):
    """The first batches have short text, so the guess at the size of the later ones is too small."""
    monkeypatch.setattr("pmutrace.trace.arrow._BATCH_ROWS", 1000)
    notes = ["x" * (n // 500) for n in range(20_000)]
    counts = [None if n % 4999 == 0 else 2**63 + n if n % 3001 == 0 else n for n in range(20_000)]
    events = [tick(n, notes[n].encode(), UNREAD if counts[n] is None else counts[n]) for n in range(20_000)]
    table = table_of(write(tmp_path, [packet(events)]), "tick")
    assert table["note"].num_chunks == 20
    assert table["note"].to_pylist() == notes
    assert table["perf_cpu_faults"].to_pylist() == counts


@pytest.mark.parametrize("stream_count", [1, 3])
def test_reading_ahead_gives_the_same_events_and_damage_as_iterating(tmp_path, stream_count):
    """The files are several chunks long. Some events are too large for the overlap between two chunks."""
    streams = []
    for cpu in range(stream_count):
        events = [tick(n * 3 + cpu, b"%d " % n * (3000 if n % 100 == 0 else n % 60)) for n in range(36_000)]
        packets = [packet(events[at : at + 3000], at // 3000, cpu=cpu) for at in range(0, len(events), 3000)]
        packets[6] = b"oops" + packets[6][4:]
        packets[-1] = packets[-1][:-1]
        streams.append(packets)
    by_table, by_event = open_trace(write(tmp_path, *streams)), open_trace(tmp_path)
    with pytest.warns(RuntimeWarning):
        table, events = by_table.to_arrow("tick"), list(by_event)
    assert len(events) == (33_000 - 1) * stream_count
    assert_same(table["note"].to_pylist(), [event["note"] for event in events])
    assert by_table.damage == by_event.damage


def test_a_table_is_not_changed_by_later_ones(tmp_path):
    trace = open_trace(write(tmp_path, [packet([tick(n, faults=n) for n in range(300_000)])]))
    kept = trace.to_arrow("tick")["perf_cpu_faults"]
    for _ in range(2):
        trace.to_arrow("tick", begin=EPOCH + 1)
    assert kept.to_pylist() == list(range(300_000))


def test_no_python_object_is_made_for_a_row(tmp_path):
    trace = open_trace(write(tmp_path, [packet([tick(n, b"note") for n in range(100_000)])]))
    trace.to_arrow("tock")
    tracemalloc.start()
    rows = trace.to_arrow("tick").num_rows
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows == 100_000


DOUBLE = "floating_point { exp_dig = 11; mant_dig = 53; }"


@pytest.mark.parametrize(
    ("other", "data", "type_", "values"),
    [
        ("u64 x;", b"\xff" * 8, "string", ["-1", str(2**64 - 1)]),
        ("u8 x;", b"\xff", "int16", [-1, 255]),
        (f"{DOUBLE} x;", struct.pack("<d", 0.5), "double", [-1, 0.5]),
        ("string x;", b"a\0", "string", ["-1", "a"]),
        ("u8 x[2];", b"\1\2", "string", ["-1", "[1, 2]"]),
    ],
)
def test_a_field_whose_type_differs_between_programs_loses_nothing(tmp_path, other, data, type_, values):
    bare(tmp_path / "a", "integer { size = 8; signed = 1; } x;", b"\xff")
    bare(tmp_path / "b", other, data)
    column = table_of(tmp_path, "e")["x"]
    assert (column.type, column.to_pylist()) == (type_, values)


def test_nested_fields_are_lists_and_structures(tmp_path):
    fields = "u8 n; struct { string s; u8 a[n]; } items[n]; struct { } nothing;"
    table = table_of(bare(tmp_path, fields, b"\0\1x\0\7"))
    assert table["items"].to_pylist() == [[], [{"s": "x", "a": [7]}]]
    assert table["nothing"].to_pylist() == [None, None]


def test_fields_of_one_name_get_a_column_each(tmp_path):
    bare(tmp_path, "u8 timestamp; u8 tid;", b"\1\2\3", "stream { event.context := struct { u8 tid; }; };")
    row = {"timestamp": None, "context.tid": 1, "fields.timestamp": 2, "tid": 3}
    assert table_of(tmp_path, "e").to_pylist() == [row]
    assert next(iter(open_trace(tmp_path)))["tid"] == 3


@given(
    st.lists(st.sampled_from(b'a"\\\n\x1f\x80\x85\x90\xa0\xa8\xbf\xc0\xc2\xe0\xe2\xed\xf0\xf4\xff')).map(
        bytes
    )
)
def test_bytes_that_are_not_utf8_are_replaced_alike_everywhere(tmp_path_factory, text):
    folder = tmp_path_factory.getbasetemp() / "utf8"
    trace = open_trace(bare(folder, "string s;", (text + b"\0") * 2))
    expected = [text.decode(errors="replace")] * 2
    assert [event["s"] for event in trace] == table_of(folder)["s"].to_pylist() == expected
    assert [
        json.loads(line)["fields"]["s"] for line in trace._reader.cursor().json().decode().splitlines()
    ] == expected


def test_without_pyarrow_the_error_names_the_extra(tmp_path):
    source = (
        "import pmutrace, sys; sys.modules['pyarrow'] = None; pmutrace.open_trace(sys.argv[1]).to_arrow()"
    )
    done = run(sys.executable, "-c", source, bare(tmp_path, "u8 n;"), check=1)
    assert "pmutrace.Error: tables need pyarrow: pip install 'pmutrace[arrow]'" in done.stderr
