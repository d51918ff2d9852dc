"""A damaged file of symbols costs the names of frames, and no event."""

import json
import shutil
from pathlib import Path

import pytest

import pmutrace as library

from support import pmutrace

SAMPLE = Path(__file__).parents[1] / "reader/samples/format-2-stacks"
CONTENTS = ["", '{"version":2,"fra', "[]", "{}", '{"version":"2"}', '{"version":0}', '{"version":1}', "\xff"]


def damaged(folder, content):
    """A copy of the sample with this content in every file of symbols, and those files."""
    trace = shutil.copytree(SAMPLE, folder / "t")
    files = sorted(trace.rglob(".symbols.json"))
    assert files
    for file in files:
        file.write_text(content, encoding="latin-1")
    return trace, files


@pytest.mark.parametrize("content", CONTENTS)
def test_every_event_is_read_and_no_frame_has_a_name(tmp_path, content):
    trace, files = damaged(tmp_path, content)
    opened = library.open_trace(trace)
    with pytest.warns(RuntimeWarning, match="the frames have no names"):
        events = [(event.name, event.stack) for event in opened]
    assert [name for name, _ in events] == [event.name for event in library.open_trace(SAMPLE)]
    assert {frame["name"] for _, stack in events for frame in stack or ()} == {"[unknown]"}
    assert sorted(Path(place.path) for place in opened.damage) == files


@pytest.mark.parametrize(
    "command",
    [
        *("view t", "view t --json", "report t", "report t --by line", "report t --stdio", "script -i t"),
        *("report t --html out", "diff t t"),
        *(f"export t -o out --format {name}" for name in ("perfetto", "parquet", "folded", "pprof")),
    ],
)
def test_a_command_names_the_file_and_exits_with_4(tmp_path, command):
    damaged(tmp_path, '{"version":2,]')
    done = pmutrace(*command.split(), cwd=tmp_path, check=4)
    assert ".symbols.json: damaged at offset 13: it is not valid JSON" in done.stderr
    assert done.stdout or (tmp_path / "out").stat().st_size


@pytest.mark.parametrize("command", ["view", "report"])
def test_a_newer_version_is_refused(tmp_path, command):
    trace, _ = damaged(tmp_path, json.dumps({"version": 3}))
    assert "upgrade pmutrace" in pmutrace(command, trace, check=1).stderr
