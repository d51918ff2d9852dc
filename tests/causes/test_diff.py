"""`diff` sees work that grew in another thread, or says that it leaves that out."""

import json

import pytest

import support

SOURCE = """
    with span("request"):
        (thread := threading.Thread(target=touch, args=[{pages}])).start()
        thread.join()
"""


def test_diff_compares_caused_or_points_to_it(record, tmp_path):
    old = record(SOURCE.format(pages=1000)).path.rename(tmp_path / "old")
    new = record(SOURCE.format(pages=5000)).path
    assert "'--compare caused'" in support.pmutrace("diff", old, new).stdout
    compared = json.loads(support.pmutrace("diff", old, new, "--compare", "caused", "--json").stdout)
    (faults,) = (row for row in compared["rows"] if row["counter"] == "perf_thread_page_faults")
    assert (faults["verdict"], faults["change"]) == ("worse", pytest.approx(4000, abs=300))
    assert not any("--compare" in note for note in compared["notes"])
