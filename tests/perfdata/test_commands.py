"""The commands and options that a user of perf would try on a perf.data file."""

import json
import os

import pytest
from perfdata.writer import CALLCHAIN, USER_MARK, USUAL, Writer

from pmutrace import open_trace
from pmutrace.analysis.summary import summarize
from pmutrace.reporting import selection

from support import pmutrace


@pytest.fixture
def writer():
    writer = Writer()
    writer.map(1, "/none/often")
    writer.map(1, "/none/heavy", start=0x2000)
    writer.sample(2, period=1)
    writer.sample(3, period=1)
    writer.sample(4, ip=0x2234, period=100)
    return writer


@pytest.fixture
def path(writer, tmp_path):
    (tmp_path / "perf.data").write_bytes(writer.as_file())
    return tmp_path / "perf.data"


@pytest.mark.parametrize("command", [("report", "--html"), ("export", "--format", "folded", "-o")])
def test_no_output_replaces_a_recording(path, command):
    before = path.read_bytes()
    done = pmutrace(*command, path, path, check=False)
    assert (done.returncode, "would be lost" in done.stderr) == (1, True)
    assert path.read_bytes() == before


def test_the_default_file_of_perf_is_read_when_there_is_no_other_trace(path):
    rows = json.loads(pmutrace("report", "--json", cwd=path.parent).stdout)["rows"]
    assert [row["name"] for row in rows] == ["[heavy]", "[often]"]


def test_rows_sort_by_the_heading_of_their_count(path):
    assert [row.name for row in selection.ordered(summarize(str(path)), "Samples")] == ["[often]", "[heavy]"]


@pytest.mark.parametrize("name", ["cycles:P", "cycles:ppp", "cpu_core/cycles:ppp/", "cpu/cycles/u"])
def test_an_event_is_found_without_its_modifiers(path, name):
    summary = summarize(str(path))
    [source] = summary.sources.values()
    summary.sources = {name: source._replace(spec=name)}
    assert selection.find_measure(summary, [], "cycles") == name


def test_a_diff_of_samples_does_not_speak_of_calls(path, writer, tmp_path):
    writer.sample(5, period=50)
    (tmp_path / "new.data").write_bytes(writer.as_file())
    text = pmutrace("diff", path, tmp_path / "new.data").stdout
    assert ("samples" in text, "2 -> 3" in text, "calls" in text) == (True, True, False)


@pytest.mark.parametrize("has_changed", [False, True])
def test_a_note_names_sampled_files_that_changed_after_the_recording(tmp_path, has_changed):
    writer, path = Writer(), tmp_path / "perf.data"
    for name, start in (("busy.so", 0x1000), ("idle.so", 0x2000)):
        (tmp_path / name).touch()
        writer.map(1, str(tmp_path / name), start=start, inode=(tmp_path / name).stat().st_ino)
    writer.sample(2)
    path.write_bytes(writer.as_file())
    if has_changed:
        os.utime(path, (1, 1))
    notes = [note.partition(":")[0] for note in open_trace(path).notes]
    assert notes == ["functions in busy.so have no names"] * has_changed


@pytest.mark.parametrize("word", ["module", " DSO"])
def test_samples_are_grouped_by_module_and_a_stack_counts_once_for_each(tmp_path, word):
    writer = Writer(USUAL | CALLCHAIN)
    writer.map(1, "/none/main")
    writer.map(1, "/none/lib.so", start=0x2000)
    writer.sample(2, ip=0x2001, period=5, chain=[USER_MARK, 0x2001, 0x1001, 0x2801, 0x1801])
    writer.sample(3, ip=0x1001, period=2, chain=[USER_MARK, 0x1001, 0x1801])
    (tmp_path / "perf.data").write_bytes(writer.as_file())
    rows = summarize(str(tmp_path / "perf.data"), word).rows
    found = {row.name: (cell.total, cell.own) for row in rows for cell in row.cells.values()}
    assert found == {"lib.so": (5, 5), "main": (7, 2)}
