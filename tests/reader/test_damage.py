"""A damaged trace gives all that is intact and says where the rest is; input past a limit is refused."""

import os
import struct

import pytest
from reader.handmade import HEAD_SIZE, bare, packet, tick, ticks, tock, write

from pmutrace import Error, open_trace
from pmutrace.trace import metadata_file

from support import pmutrace

EVENT_SIZE = len(tick(0))
PACKET_SIZE = len(ticks()[0])


def read(path):
    """Each event's `n`, and the damage."""
    trace = open_trace(path)
    with pytest.warns(RuntimeWarning, match="damaged at offset"):
        return [event.get("n") for event in trace], trace.damage


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def test_a_cut_at_any_byte_keeps_every_whole_event(tmp_path):
    stream = write(tmp_path, ticks()) / "stream_0"
    for size in reversed(range(3 * PACKET_SIZE)):
        os.truncate(stream, size)
        packets, rest = divmod(size, PACKET_SIZE)
        if rest:
            numbers, (damage,) = read(tmp_path)
            assert numbers == list(range(packets * 10 + max(0, rest - HEAD_SIZE) // EVENT_SIZE))
            assert (damage.path, damage.offset) == (str(stream), size if rest >= HEAD_SIZE else size - rest)


FOURTH = HEAD_SIZE + 3 * EVENT_SIZE
FAULTS = {
    "magic number": (0, b"oops", 0, 10),
    "does not declare": (4, b"\x09", 0, 10),
    "impossible sizes": (40, bytes(8), 0, 10),
    "has an id": (FOURTH, b"\xee\xee", FOURTH, 13),
    "far outside": (FOURTH + 8, b"\x01", FOURTH, 13),
    "runs past": (PACKET_SIZE - 1, b"x", PACKET_SIZE - EVENT_SIZE, 19),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_reading_goes_on_after_a_damaged_packet(tmp_path, cause):
    offset, data, place, kept = FAULTS[cause]
    overwrite(write(tmp_path, ticks()) / "stream_0", PACKET_SIZE + offset, data)
    numbers, (damage,) = read(tmp_path)
    assert numbers == [*range(kept), *range(20, 30)]
    assert damage.offset == PACKET_SIZE + place
    assert cause in damage.cause
    events = list(open_trace(tmp_path)._reader.cursor())
    assert events[kept - 1]._gaps != events[kept]._gaps


def test_a_packet_size_past_the_end_of_the_file_hides_no_later_packet(tmp_path):
    overwrite(write(tmp_path, ticks()) / "stream_0", 40, struct.pack("<Q", 2**50))
    assert read(tmp_path)[0] == list(range(30))


def test_an_event_out_of_order_is_given_and_noted(tmp_path):
    numbers, (damage,) = read(write(tmp_path, [packet([tick(1), tick(5), tick(4), tick(6)])]))
    assert (numbers, damage.offset) == ([1, 5, 4, 6], HEAD_SIZE + 2 * EVENT_SIZE)


@pytest.mark.parametrize("junk", [bytes(300_000), b"some notes\n"], ids=["zeros", "text"])
def test_junk_after_a_stream_or_beside_it_costs_no_event(tmp_path, junk):
    numbers, damage = read(write(tmp_path, [*ticks(), junk], [junk], []))
    assert numbers == list(range(30))
    assert sorted(place.offset for place in damage) == [0, 3 * PACKET_SIZE]


def test_a_file_that_vanishes_is_named(tmp_path):
    trace = open_trace(write(tmp_path, ticks()))
    (tmp_path / "stream_0").unlink()
    with pytest.warns(RuntimeWarning, match="stream_0.*No such file"):
        assert trace.to_arrow().num_rows == 0


def test_the_other_folders_are_read_if_one_is_bad(tmp_path):
    write(tmp_path / "good", ticks())
    (write(tmp_path / "bad", ticks()) / "metadata").write_text("/* CTF 1.8 */\ntrace { ? };")
    (write(tmp_path / "orphan", ticks()) / "metadata").unlink()
    os.mkfifo(tmp_path / "good/pipe")
    numbers, damage = read(tmp_path)
    assert numbers == list(range(30))
    places = {(os.path.relpath(place.path, tmp_path), place.offset) for place in damage}
    assert places == {("bad/metadata", 22), ("orphan/stream_0", 0)}


def test_metadata_that_is_cut_short_still_describes_the_earlier_events(tmp_path):
    path = write(tmp_path, [*ticks(), packet([tock(40)], 3)]) / "metadata"
    os.truncate(path, path.stat().st_size - 30)
    numbers, damage = read(tmp_path)
    assert numbers == list(range(30))
    assert damage[0] == (str(path), path.stat().st_size, "the metadata is cut short")


def test_view_prints_what_is_intact_and_exits_4(tmp_path):
    os.truncate(write(tmp_path, ticks()) / "stream_0", PACKET_SIZE + FOURTH + 5)
    for flags in ([], ["--json"]):
        done = pmutrace("view", tmp_path, *flags, check=4)
        assert len(done.stdout.splitlines()) == 13
        assert f"{tmp_path}/stream_0: damaged at offset {PACKET_SIZE + FOURTH + 5}" in done.stderr


@pytest.mark.parametrize(
    ("fields", "data", "cause"),
    [
        ("u64 n; u64 a[n];", struct.pack("<Q", 2**61), "runs past"),
        ("u64 n; integer { size = 8; encoding = UTF8; } a[n];", b"\xff" * 9, "runs past"),
        ("u64 n; struct { } a[n];", struct.pack("<Q", 2**40), "more array items"),
        ("u8 n; struct { } a[n][n][n][n];", b"\xff", "more array items"),
        ("integer { size = 1; } a[20000000];", bytes(2_500_000), "more array items"),
        ("enum : u8 { a } t; variant <t> { u8 a; } v;", b"\1\1", "chooses no option"),
        ("", b"\1", "takes no space"),
    ],
    ids=range(7),
)
def test_impossible_events_allocate_nothing(tmp_path, fields, data, cause):
    numbers, (damage,) = read(bare(tmp_path, fields, data))
    assert numbers == []
    assert cause in damage.cause


def test_an_event_past_the_size_limit_is_not_read(tmp_path):
    bare(tmp_path, "u64 n; integer { size = 8; encoding = UTF8; } a[n];", struct.pack("<Q", 2**30))
    os.truncate(tmp_path / "stream", 2**31)
    assert "larger than the limit" in read(tmp_path)[1][0].cause


DOUBLING = "typedef u8 t0;" + "".join(f"typedef struct {{ t{n} a; t{n} b; }} t{n + 1};" for n in range(60))
CHAIN = "typedef u8 t0;" + "".join(f"typedef t{n} t{n + 1}[1];" for n in range(5000))
REFUSALS = {
    "nested deeper than the limit of 64": "struct { " * 5000,
    "nested deeper than the limit": CHAIN + "t5000 x;",
    "limit of 500,000": DOUBLING + "t60 x;",
    "limit of 16,384": "".join(f"u8 n{n}; u8 a{n}[n{n}];" for n in range(17_000)),
    "from 1 to 64": "integer { size = 65; } x;",
    "power of two": "integer { size = 8; align = 24; } x;",
    "does not fit in 64 bits": f"u8 a[{2**64}];",
    "expected a number": f"u8 a[{'9' * 5000}];",
    "neither 32 nor 64": "floating_point { exp_dig = 5; mant_dig = 11; } x;",
    "line 3: unknown type 'u7'": "u7 x;",
    "two fields are called 'x'": "u8 x; u8 x;",
    "in event 'e': 'a' depends on 'n'": "u8 a[n]; u8 n;",
    "needs an enumeration": "u8 t; variant <t> { u8 a; } v;",
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_bad_metadata_is_refused_with_the_cause(tmp_path, cause):
    with pytest.raises(Error, match=f"cannot read {tmp_path}/metadata.*{cause}"):
        open_trace(bare(tmp_path, REFUSALS[cause]))


def test_oversized_metadata_is_refused(tmp_path):
    os.truncate(bare(tmp_path, "u8 n;") / "metadata", metadata_file.MAX_SIZE + 1)
    with pytest.raises(Error, match="limit of 16 MiB"):
        open_trace(tmp_path)


def test_a_newer_format_of_ours_is_refused(tmp_path):
    with pytest.raises(Error, match=r"format 99.*upgrade"):
        open_trace(bare(tmp_path, "u8 n;", before="env { pmutrace_format = 99; };"))


def test_a_path_with_no_trace_is_an_error(tmp_path):
    with pytest.raises(Error, match="no trace in"):
        open_trace(tmp_path)
    with pytest.raises(Error, match="No such file"):
        open_trace(tmp_path / "absent")
    with pytest.raises(Error, match=r"does not start as a perf.data file.*folder"):
        open_trace(bare(tmp_path, "u8 n;") / "metadata")
