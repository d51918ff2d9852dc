"""CTF 2 gives the values that were written, and the text that Babeltrace 2.1 prints."""

import json
import os
from pathlib import Path

import pytest
from reader import ctf2, generated, handmade
from reader.ctf2 import (
    BOOLEAN,
    CASES,
    PREAMBLE,
    STRING,
    VARIABLE,
    fixed,
    fragments,
    of,
    optional,
    role,
    signed,
    structure,
    text,
    timed,
    times,
    unsigned,
    variant,
    write,
)
from reader.oracle import as_dicts, assert_same

from pmutrace import Error, open_trace

from support import pmutrace, run, view

ORACLE = "babeltrace2.1"  # .ci/babeltrace-2.1 installs it.
# A folder of other producers' traces. Those in its folder `must-fail` are invalid.
MORE = os.environ.get("PMUTRACE_TEST_CTF2_TRACES")
BYTE = structure(a=unsigned())


def assert_prints_as_the_oracle(path):
    assert_same(pmutrace("view", path).stdout.split("\n"), run(ORACLE, path).stdout.split("\n"))


@pytest.mark.parametrize("name", CASES)
def test_each_field_class_gives_its_value_in_python_json_and_arrow(tmp_path, name):
    case = CASES[name]
    trace = open_trace(write(tmp_path, case.fragments, case.data))
    assert repr([event.context | event.fields for event in trace]) == repr(case.values)
    lines = b"".join(iter(trace._reader.cursor().json, b"")).splitlines()
    printed = [event["context"] | event["fields"] for event in map(json.loads, lines)]
    assert json.dumps(printed) == json.dumps(case.values, default=list)
    table = trace.to_arrow("e")
    table.validate(full=True)
    assert repr(table.drop_columns("timestamp").to_pylist()) == repr(case.values)
    assert trace.damage == []


@pytest.mark.needs(ORACLE)
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.has_oracle])
def test_each_field_class_prints_as_babeltrace_prints_it(tmp_path, name):
    assert_prints_as_the_oracle(write(tmp_path, CASES[name].fragments, CASES[name].data))


@pytest.mark.parametrize("seed", range(30))
def test_random_layouts_give_the_values_that_were_written(tmp_path, seed):
    expected = generated.write(tmp_path / "trace", seed)
    ctf2.convert(tmp_path / "trace")
    events = as_dicts(open_trace(tmp_path))
    assert_same([{key: event[key] for key in ("name", "context", "fields")} for event in events], expected)


@pytest.mark.parametrize("order", "<>")
def test_metadata_may_come_in_packets(tmp_path, order):
    write(tmp_path, ctf2.in_packets(ctf2.metadata(fragments(BYTE)), order), b"\7")
    assert [event["a"] for event in open_trace(tmp_path)] == [7]


if MORE:

    @pytest.mark.needs(ORACLE)
    @pytest.mark.parametrize("path", sorted(Path(MORE).rglob("metadata")), ids=lambda path: path.parent.name)
    def test_other_producers_traces_are_read_or_refused_as_by_babeltrace(path):
        if "must-fail" not in path.parts:
            return assert_prints_as_the_oracle(path.parent)
        run(ORACLE, path.parent, check=1)
        done = pmutrace("view", path.parent, check=False)
        assert done.returncode in (1, 4)
        assert f"{path.parent}/" in done.stderr
        assert "at offset" in done.stderr
        return None


def test_a_clock_counts_from_its_origin_and_wraps(tmp_path):
    trace = open_trace(write(tmp_path, *CASES["a clock"][:2]))
    assert [event.timestamp - 1_700_000_000 * 10**9 for event in trace] == [258_000_000, 265_000_000]


def test_a_variable_length_timestamp_gives_seven_bits_for_each_byte(tmp_path):
    found = timed(BYTE)
    found[-2]["event-record-header-field-class"] = structure(
        t=VARIABLE | {"roles": ["default-clock-timestamp"]}
    )
    write(tmp_path, found, times(0, 999) + b"\x85\1-" + b"\3-")
    assert [event.timestamp for event in open_trace(tmp_path)] == [133, 259]


def test_ctf_2_merges_with_ctf_1_8_and_keeps_its_counters(tmp_path):
    for name in ("one", "two"):
        handmade.write(tmp_path / name, handmade.ticks())
    ctf2.convert(tmp_path / "two")
    assert view(tmp_path / "two") == view(tmp_path / "one") != []
    assert view(tmp_path) == [event for event in view(tmp_path / "one") for _ in range(2)]
    one, two = open_trace(tmp_path)._reader.parts
    assert one.counters == two.counters


def test_the_chunks_of_a_rotated_trace_are_one_stream(tmp_path):
    trace = of("trace-class", uid="u", packet_header_field_class=structure(id=role("data-stream-id")))
    found = timed(BYTE, [trace])
    found[-2]["packet-context-field-class"]["member-classes"] += structure(
        lost=role("discarded-event-record-counter-snapshot")
    )["member-classes"]
    write(tmp_path / "b", found, b"\0" + times(1, 2) + b"\3\1\1")
    write(tmp_path / "a", found, b"\0" + times(3, 4) + b"\5\3\2")
    assert [event["a"] for event in open_trace(tmp_path)] == [1, 2]
    assert open_trace(tmp_path).lost_events == 5


def test_clocks_of_different_origins_are_not_merged_in_silence(tmp_path):
    for name, origin in (("a", "unix-epoch"), ("b", {"name": "boot", "uid": "1"})):
        write(
            tmp_path / name,
            [of("preamble", version=2), *timed(BYTE, origin=origin)[1:]],
            times(1, 2) + b"\1\1",
        )
    done = pmutrace("view", tmp_path, check=4)
    assert len(done.stdout.splitlines()) == 2
    assert "another origin" in done.stderr


def test_a_name_puts_no_control_character_on_the_terminal(tmp_path):
    write(tmp_path, *CASES["any text as a name"][:2])
    assert pmutrace("view", tmp_path).stdout == 'e: { _a "\\\\n\\eé = 1 }\n'


@pytest.mark.parametrize("command", ["report", "export --format parquet", "export --format perfetto"])
def test_every_command_takes_the_values_that_only_ctf_2_has(tmp_path, command):
    payload = structure(b=BOOLEAN, o=optional("b", STRING), blob=of("static-length-blob", length=1))
    write(tmp_path / "trace", timed(payload), times(1, 2) + b"\1\0\xff" + b"\2\1a\0\xfe")
    output = tmp_path / "output"
    done = pmutrace(*command.split(), tmp_path / "trace", *["-o", output] * (command != "report"))
    assert " e" in done.stdout if command == "report" else b"blob" in output.read_bytes()


def test_events_far_larger_than_the_window_are_read(tmp_path):
    long = ctf2.WIDE * 50_000
    found = fragments(structure(a=STRING | {"encoding": "utf-16be"}, n=VARIABLE))
    write(tmp_path, found, (f"{long}\0".encode("utf-16be") + b"\x81\1") * 3)
    assert [event.fields for event in open_trace(tmp_path)] == [{"a": long, "n": 129}] * 3


def test_metadata_cut_anywhere_in_its_last_fragment_gives_the_events_before(tmp_path):
    whole = ctf2.metadata(fragments(BYTE))
    last = '\x1e{"type": "event-record-class", "id": -1.5e+3, "name": "é\\u00e9", "a": [null]}'.encode()
    for size in range(2, len(last)):
        trace = open_trace(write(tmp_path, whole + last[:size], b"\7"))
        with pytest.warns(RuntimeWarning, match="cut short"):
            assert [event["a"] for event in trace] == [7]


def nested(depth):
    return structure(a=nested(depth - 1)) if depth else unsigned()


def doubling(count):
    aliases = [of("field-class-alias", name="0", field_class=unsigned())]
    for n in range(count):
        aliases.append(of("field-class-alias", name=str(n + 1), field_class=structure(a=str(n), b=str(n))))
    return fragments(str(count), aliases)


def with_field(class_):
    return fragments(structure(n=unsigned(), s=signed(), f=class_, later=unsigned()))


OVERLAPPING = [{"selector-field-ranges": [[n, 5]], "field-class": STRING} for n in (0, 5)]
INVALID = {
    "must be the preamble": fragments(BYTE)[1:],
    "no other may be": [PREAMBLE, *fragments(BYTE)],
    "version is 3": [of("preamble", version=3)],
    "knows no extension": [PREAMBLE | {"extensions": {"us": {"it": 1}}}],
    "no data stream class": [PREAMBLE, of("trace-class")],
    "one trace class": [*fragments(BYTE), of("trace-class")],
    "two events": [*fragments(BYTE), of("event-record-class")],
    "two data stream classes": [*fragments(BYTE), of("data-stream-class")],
    "no clock class": fragments(BYTE, default_clock_class_id="c"),
    "fewer than its frequency": timed(BYTE, offset_from_origin={"cycles": 10**9}),
    "no default clock": fragments(
        BYTE, packet_context_field_class=structure(t=role("default-clock-timestamp"))
    ),
    "must be a structure": fragments(STRING),
    "no field class alias": fragments(
        BYTE, [of("field-class-alias", name="a", field_class=structure(a="a"))]
    ),
    "unknown property 'aligment'.*alignment": with_field(unsigned(aligment=8)),
    "lacks the property 'length'": with_field(of("static-length-blob")),
    "length is true": with_field(unsigned(True)),
    "from 1 to 64": with_field(unsigned(65)),
    "power of two": with_field(unsigned(alignment=3)),
    "from 2 down to 1": with_field(unsigned(mappings={"a": [[2, 1]]})),
    "valid Unicode": fragments(structure(**{"\ud800": STRING})),
    "bit past": with_field(fixed("bit-map", flags={"a": [[8, 8]]})),
    "cannot have the role": with_field(role("packet-total-length")),
    "payload/later', names no field": with_field(text("later")),
    "payload/f', names no field": with_field(text("f")),
    "out of its scope": with_field(text(None, "n")),
    "must name an unsigned integer": with_field(text("s")),
    "v/n', names no field": fragments(
        structure(t=unsigned(), v=variant("t", structure(n=unsigned()), STRING), f=text("v", "n"))
    ),
    "selector is an integer": with_field(optional("n", STRING)),
    "cannot hold": with_field(optional("n", STRING, selector_field_ranges=[[-1, 0]])),
    "chooses two options": with_field(variant("n") | {"options": OVERLAPPING}),
    "limit of 64": fragments(nested(66)),
    "limit of 500,000": doubling(40),
    "far deeper": b"\x1e" + b"[" * 500_000,
    "thousands of digits": b"\x1e" + b"1" * 100_000,
    "offset 9: it is not JSON": b'\x1e{"type" "preamble", "version": 2}',
    "not UTF-8": b'\x1e{"type": "\xff"}',
    "twice": b'\x1e{"type": 1, "type": 2}',
    "0x1E": b'{"type": "preamble", "version": 2}',
}


@pytest.mark.parametrize("cause", INVALID)
def test_invalid_metadata_is_refused_with_the_place_and_the_cause(tmp_path, cause):
    with pytest.raises(Error, match=cause) as raised:
        open_trace(write(tmp_path, INVALID[cause]))
    assert f"{tmp_path}/metadata at offset " in str(raised.value)


UUID = structure(u=of("static-length-blob", length=16, roles=["metadata-stream-uuid"]))
DAMAGED = {
    "limit of 64 bits": (fragments(structure(a=VARIABLE)), b"\1" + b"\xff" * 9 + b"\2", 1),
    "both byte orders": (
        fragments(structure(a=unsigned(4), b=unsigned(4, byte_order="big-endian"))),
        b"\1",
        0,
    ),
    "another UUID": (fragments(BYTE, [of("trace-class", packet_header_field_class=UUID)]), bytes(17), 0),
    "takes no space": (fragments(structure()), b"\1", 0),
    "chooses no option": (fragments(structure(t=unsigned(), v=variant("t", STRING))), b"\0\0\1\0", 1),
    "past the end": (
        fragments(structure(b=BOOLEAN, n=optional("b", unsigned()), t=text("n"))),
        b"\1\1a" + b"\0a",
        1,
    ),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_damaged_data_gives_the_events_before_it(tmp_path, cause):
    found, data, count = DAMAGED[cause]
    with pytest.warns(RuntimeWarning, match=f"stream: damaged at offset .*{cause}"):
        assert len(list(open_trace(write(tmp_path, found, data)))) == count
