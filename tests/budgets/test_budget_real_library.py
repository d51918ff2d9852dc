"""Budgets on the tests that come with toolz, with regressions planted in a copy of it."""

import re
import shutil
from pathlib import Path

import toolz

# In itertoolz.py: the test that must notice, the old text, and the new. None changes a result.
PLANTED = {
    "test_frequencies": ("        d[item] += 1\n", "        d[item] = d.get(item, 0) + abs(1)\n"),
    "test_groupby": ("        d[key(item)](item)\n", "        key(item)\n        d[key(item)](item)\n"),
    "test_count": ("    return sum(1 for i in seq)\n", "    return len(list(seq) + [0] * 200) - 200\n"),
}
ALSO_CALL_GROUPBY = "join|key_as_getter|groupby_"
CONFTEST = """
import pytest

def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.counter_budget({"python/bytecodes/": 10**9, "python/peak-bytes/": 10**9}))
"""


def test_three_planted_regressions_are_caught_with_no_false_alarm(project, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "0")
    shutil.copytree(Path(toolz.__file__).parent, project.path / "toolz")
    project.pytester.makeconftest(CONFTEST)
    tests = ["toolz/tests/test_itertoolz.py", "toolz/tests/test_dicttoolz.py", "-rf"]
    total = project.run(*tests, "--counters-save=base.json").parseoutcomes()
    assert total["passed"] > 80
    assert "failed" not in total
    compare = [*tests, "--counters-compare=base.json", "--counters-strict"]
    project.run(*compare, passed=total["passed"])

    source = project.path / "toolz/itertoolz.py"
    text = source.read_text()
    for old, new in PLANTED.values():
        assert text.count(old) == 1
        text = text.replace(old, new)
    source.write_text(text)
    failed = {
        line.split()[1].partition("::")[2] for line in project.run(*compare).outlines if line[:7] == "FAILED "
    }
    assert {test for test in failed if not re.search(ALSO_CALL_GROUPBY, test)} == set(PLANTED)
