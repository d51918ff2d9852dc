"""The estimate of the tracer's time includes the time that went into making room in the trace."""

import json
import sys

import pytest

from pmutrace.trace import tracer_work

from support import pmutrace, run

SOURCE = "void tiny(void) {} int main(void) { for (int i = 0; i < 50000; i++) tiny(); }"
SCRIPT = "def tiny(): pass\ndef main():\n    for _ in range(50000): tiny()\nmain()"


@pytest.mark.needs("cc")
@pytest.mark.parametrize("language", ["c", "python"])
def test_making_room_is_in_the_estimate_or_a_note_says_that_it_is_not(tmp_path, language):
    trace, command = tmp_path / "t", [sys.executable, "-c", SCRIPT]
    if language == "c":
        (tmp_path / "app.c").write_text(SOURCE)
        run("cc", "-finstrument-functions", "-o", tmp_path / "app", tmp_path / "app.c")
        command = [tmp_path / "app"]
    pmutrace("record", "-o", trace, "--calls", "--include", "*main", "--include", "*tiny", "--", *command)

    def report():
        found = json.loads(pmutrace("report", trace, "--json").stdout)
        [main] = (row for row in found["rows"] if row["name"] in ("main", "__main__.main"))
        return main["tracer"]["total"], main["time"]["total"], "too low" in str(found["notes"])

    work = tracer_work.read(str(trace / "ust"))
    estimate, time, is_marked = report()
    assert work.room_ns > 0
    assert not is_marked
    (trace / "ust" / tracer_work.NAME).unlink()
    without_room, _, is_marked = report()
    assert is_marked
    assert estimate == pytest.approx(min(without_room + work.room_ns, time), rel=0.01)
