"""An option with no effect gets a warning, malformed input is refused, and odd names are shown safely."""

import json
import os
import resource
import struct
import subprocess

import pytest
from analysis.synthetic import Process

from pmutrace import Error, open_trace
from pmutrace.control.settings import KERNEL, Channel, Rule
from pmutrace.events import perfjson, unknown
from pmutrace.session.partition import partition

from support import pmutrace, python


def refusal(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (400 << 20,) * 2)

    stderr = pmutrace(*arguments, check=1, preexec_fn=cap, timeout=60).stderr
    assert len(stderr) < 500
    return stderr


def spans(folder, *names):
    process = Process()
    for name in names:
        process.span(name, 5)
    return process.save(folder)


def test_a_context_that_no_event_has_is_named(tmp_path):
    options = ["-e", "cpu-clock", "-t", "perf:thread:page-faults", "-t", "vtid"]
    said = pmutrace("record", "-o", tmp_path, *options, "--", "true").stderr
    assert said.count("no event has") == 1
    assert "write perf:cpu:page-faults" in said


@pytest.mark.needs("bpf")
@pytest.mark.parametrize(
    ("test", "expected"),
    [
        ("prev_prio == 120", ["can never match", "write 'prev_prio == 20'"]),
        ("prev_tid > 0 && 100 > next_prio", ["always matches", "write '0 > next_prio'"]),
        ("next_tid == 5000000000", ["can never match", "to 2147483647"]),
        ("prev_prio == 20 || next_prio < -5", []),
    ],
)
def test_a_comparison_that_is_always_or_never_true_gets_a_warning(tmp_path, test, expected):
    said = pmutrace("record", "-o", tmp_path, "-e", "sched_switch", "--filter", test, "--", "true").stderr
    assert all(words in said for words in expected)
    assert (" match" in said) == bool(expected)


def test_no_hint_is_sought_for_the_recorders_own_names(monkeypatch):
    monkeypatch.setattr(unknown, "error", lambda *_: pytest.fail("a hint was sought"))
    parts = partition(Channel("c", KERNEL, (Rule("syscall_entry_read,sched_switch,cpu-clock", "spec"),)))
    assert [rule.name for rule in parts.traced.rules] == ["syscall_entry_read", "sched_switch"]
    assert [rule.name for rule in parts.sampled.rules] == ["cpu-clock"]


@pytest.mark.parametrize(
    "environment",
    [
        {"PYTHONIOENCODING": "ascii"},
        {"PYTHONIOENCODING": "latin-1"},
        {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
    ],
    ids=["ascii", "latin-1", "C"],
)
def test_a_tables_columns_stay_in_line_in_any_encoding(tmp_path, environment):
    trace, environment = spans(tmp_path / "t", "注文", "café", "plain"), os.environ | environment
    lines = pmutrace("report", trace, env=environment).stdout.splitlines()
    assert any(line.startswith(r"\u6ce8\u6587") for line in lines)
    assert len({len(line) for line in lines[1:5]}) == 1
    pmutrace("diff", trace, spans(tmp_path / "u", "注文", "注文"), env=environment)
    pmutrace("view", trace, env=environment)


def test_a_threads_name_stays_text_in_separated_values():
    source = r"""
        import ctypes
        ctypes.CDLL(None).prctl(15, b"=1+2\x1b[2J")
        input("named\n")
    """
    with subprocess.Popen(python(source), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        said = pmutrace("stat", "-x,", "--per-thread", "-p", program.pid, "-e", "faults", "--", "true").stderr
        program.communicate(b"\n")
    assert said.startswith("'=1+2?[2J-")


@pytest.mark.parametrize(
    "change",
    [{"channels": 5}, {"channels": [5]}, {"output": None}, {"clock": []}, {"user_scope": {"pids": ["x"]}}],
    ids=str,
)
def test_a_session_file_with_a_value_of_the_wrong_type_is_refused(tmp_path, home, change):
    pmutrace("create", "s", "-o", tmp_path)
    [path] = home.rglob("s.session")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert f"{path} is damaged" in refusal("status")


def sparse(path):
    with path.open("wb") as file:
        file.truncate(1 << 32)


ODD_FILES = {
    "not a plain file": os.mkfifo,
    "larger than the limit": sparse,
    "damaged": lambda path: path.write_text("[" * 10**6),
}


@pytest.mark.parametrize("cause", ODD_FILES)
def test_an_unusable_symbols_file_is_refused(tmp_path, cause):
    pmutrace("record", "-o", tmp_path, "-e", "page-faults:u", "-c", "1", "--", "true")
    [path] = tmp_path.glob("kernel/*/.symbols.json")
    path.unlink()
    ODD_FILES[cause](path)
    assert cause in pmutrace("report", tmp_path, check=4).stderr


@pytest.mark.parametrize("cause", ["larger than the limit", "damaged"])
def test_an_unusable_session_file_is_refused(tmp_path, home, cause):
    pmutrace("create", "s", "-o", tmp_path)
    ODD_FILES[cause](*home.rglob("s.session"))
    assert cause in refusal("status")


@pytest.mark.parametrize("piece", ["ab", r"\n"])
def test_a_huge_string_in_metadata_is_refused(tmp_path, piece):
    path = spans(tmp_path / "t", "x") / "metadata"
    path.write_text(path.read_text().replace('procname = "app"', f'procname = "{piece * 7_000_000}"'))
    assert "a string is longer than the limit" in refusal("report", path.parent)


def test_a_line_break_after_packets_of_metadata_is_no_damage(tmp_path):
    path = spans(tmp_path / "t", "x") / "metadata"
    text = path.read_bytes()
    bits = 8 * (37 + len(text))
    path.write_bytes(struct.pack("<I20xII3xBB", 0x75D11D57, bits, bits, 1, 8) + text + b"\n")
    trace = open_trace(path.parent)
    assert (len(list(trace)), trace.damage) == (2, [])


@pytest.mark.parametrize("separator", [";", "\t"])
def test_a_mapfile_with_another_separator_is_refused(tmp_path, separator):
    (tmp_path / "mapfile.csv").write_text(separator.join(["GenuineIntel-6-8F", "v1", "spr", "core\n"]))
    with pytest.raises(Error, match="between its columns: save it with commas"):
        perfjson.check(str(tmp_path))
