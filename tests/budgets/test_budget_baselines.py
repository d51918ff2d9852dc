"""Saving a baseline and comparing with it."""

import json
import os
import platform
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pmutrace import Error
from pmutrace.pytest_plugin import _baseline
from pmutrace.pytest_plugin._baseline import Figure

SAMPLE = Path(__file__).parent / "samples/baseline-v1.json"
NEWEST_SAMPLE = SAMPLE.with_name("baseline-v2.json")
SAVE, COMPARE = "--counters-save=base.json", "--counters-compare=base.json"
ONLY_FAULTS = "--counters-events=page-faults"
SCALED = "def test_it(counters): counters(touch, scaled(1000))"


def stored(project):
    return json.loads((project.path / "base.json").read_text())


def edit(project, **changes):
    (project.path / "base.json").write_text(json.dumps(stored(project) | changes))


def test_a_baseline_is_sorted_versioned_json_that_a_rerun_leaves_the_same(project):
    project.write("""
        def test_z(counters, tmp_path):
            os.chdir(tmp_path)
            counters(touch, 20)

        def test_a(counters):
            counters(touch, 10)
    """)
    project.run(SAVE, ONLY_FAULTS, passed=2)
    text, document = (project.path / "base.json").read_text(), stored(project)
    assert text == json.dumps(document, indent=2, sort_keys=True) + "\n"
    assert document["version"] == 2
    assert platform.python_version() in document["python"]
    assert document["cpu"].split()[0] in Path("/proc/cpuinfo").read_text() + platform.machine()
    assert [figures["page-faults"]["value"] for figures in document["tests"].values()] == [10, 20]
    project.run(SAVE, ONLY_FAULTS, passed=2)
    again = (project.path / "base.json").read_text()
    changed = [old for old, new in zip(text.splitlines(), again.splitlines(), strict=True) if old != new]
    assert all('"noise"' in line for line in changed)


def test_a_regression_fails_with_old_new_and_change_unless_it_is_tolerated(project, monkeypatch):
    project.write(SCALED)
    project.run(SAVE, ONLY_FAULTS, passed=1)
    monkeypatch.setenv("PERCENT", "105")
    result = project.run(COMPARE, SAVE, ONLY_FAULTS, "--junitxml=report.xml", failed=1)
    result.stdout.re_match_lines([r"test_it.py::test_it +page-faults.* 1,000 +1,050 +\+5.0% +\d +WORSE"])
    assert 'name="counters.page-faults.baseline" value="1000"' in (project.path / "report.xml").read_text()
    assert stored(project)["tests"]["test_it.py::test_it"]["page-faults"]["value"] == 1000
    project.run(COMPARE, ONLY_FAULTS, "--counters-tolerance", " 5.5 % ", passed=1)
    monkeypatch.setenv("PERCENT", "90")
    project.run(COMPARE, ONLY_FAULTS, passed=1).stdout.fnmatch_lines(["*-10.0%*better"])


def test_a_change_within_the_measured_noise_passes(project, monkeypatch):
    project.write("""
        import itertools

        def test_it(counters):
            extra = itertools.cycle(range(0, 140, 20))
            counters(lambda: touch(scaled(1000) + next(extra)))
    """)
    project.run(SAVE, ONLY_FAULTS, passed=1)
    assert stored(project)["tests"]["test_it.py::test_it"]["page-faults"]["noise"] == pytest.approx(80, abs=4)
    monkeypatch.setenv("PERCENT", "105")
    project.run(COMPARE, ONLY_FAULTS, passed=1)
    monkeypatch.setenv("PERCENT", "120")
    project.run(COMPARE, ONLY_FAULTS, failed=1)


PROOF = """
    import json, random, threading

    DOCUMENT = json.dumps([{"id": n, "name": str(n)} for n in range(20000)])

    def in_thread():
        thread = threading.Thread(target=touch, args=(scaled(400),))
        thread.start()
        thread.join()

    WORK = {"pages": lambda: touch(scaled(200)), "thread": in_thread, "objects": lambda: json.loads(DOCUMENT)}

    @pytest.fixture
    def history():
        "What earlier tests may leave on the heap, different in every run."
        litter = [bytes(random.randrange(400)) for _ in range(random.randrange(20000))]
        bytearray(random.randrange(8 << 20))
        return litter[:: random.randrange(1, 300)]

    @pytest.mark.parametrize("number", range(int(os.environ["RUNS"])))
    def test_it(counters, history, number):
        kinds = os.environ["KINDS"].split()
        counters(WORK[kinds[number % len(kinds)]])
"""


@pytest.fixture
def busy_core():
    with subprocess.Popen([sys.executable, "-c", "while True: bytearray(40 << 20)"]) as hog:
        yield
        hog.kill()


def test_unchanged_code_raises_no_false_alarm_in_100_runs_beside_a_busy_core(project, monkeypatch, busy_core):
    monkeypatch.setenv("RUNS", "100")
    monkeypatch.setenv("KINDS", "pages thread " * 9 + "pages objects")
    project.write(PROOF)
    project.run(SAVE, ONLY_FAULTS, passed=100)
    assert stored(project)["tests"]["test_it.py::test_it[19]"]["page-faults"]["value"] > 100
    result = project.run(COMPARE, ONLY_FAULTS, passed=100)
    assert sum(line.endswith(" ok") for line in result.outlines) == 100


def test_five_percent_more_page_faults_is_caught_every_time(project, monkeypatch, busy_core):
    monkeypatch.setenv("RUNS", "40")
    monkeypatch.setenv("KINDS", "pages thread")
    project.write(PROOF)
    project.run(SAVE, ONLY_FAULTS, passed=40)
    monkeypatch.setenv("PERCENT", "105")
    result = project.run(COMPARE, ONLY_FAULTS, failed=40)
    assert sum(line.endswith(" WORSE") for line in result.outlines) == 40


@pytest.mark.parametrize("key", ["cpu", "python"])
def test_a_baseline_from_elsewhere_is_reported_and_not_compared(project, monkeypatch, key):
    project.write(SCALED)
    project.run(SAVE, passed=1)
    edit(project, **{key: "Other 9"})
    monkeypatch.setenv("PERCENT", "200")
    result = project.run(COMPARE, "-q", passed=1)
    result.stdout.fnmatch_lines(["*not compared", "WARNING: nothing was compared: *another*'Other 9'*"])
    assert "'Other 9'" in project.run(COMPARE, "--counters-strict", failed=1).text


def test_what_the_baseline_has_and_this_run_cannot_match_is_not_passed_over(project, no_pmu):
    project.write(SCALED)
    project.run(SAVE, passed=1)
    faults = stored(project)["tests"]["test_it.py::test_it"]["page-faults"]

    edit(project, tests={"test_it.py::test_it": {"page-faults": faults, "instructions:u": faults}})
    assert "no hardware PMU" in project.run(COMPARE, skipped=1).text
    assert "neither a marker nor --counters-events" in project.run(COMPARE, ONLY_FAULTS, passed=1).text

    other_user = faults | {"user_only": not faults.get("user_only")}
    edit(project, tests={"test_it.py::test_it": {"page-faults": other_user}})
    assert "as the same user" in project.run(COMPARE, "--counters-strict", failed=1).text

    edit(project, tests={})
    project.run(COMPARE, passed=1).stdout.fnmatch_lines(["*not in baseline", "*has none of these counts"])


def test_a_baseline_outside_the_project_does_not_rename_its_tests(project, monkeypatch, tmp_path):
    (project.path / "tox.ini").unlink()
    project.write(SCALED)
    project.run("--counters-save", tmp_path / "new/base.json", passed=1)
    monkeypatch.setenv("PERCENT", "105")
    project.run("--counters-compare", tmp_path / "new/base.json", failed=1)


def test_saving_some_tests_keeps_the_rest_and_saving_all_drops_those_that_are_gone(project):
    project.write("def test_a(counters): counters(touch, scaled(10))\ndef test_b(counters): counters(int)")
    project.write("def test_c(counters): counters(int)", "test_more")
    project.run(SAVE, passed=3)
    project.run(SAVE, "-k", "test_a", passed=1)
    assert len(stored(project)["tests"]) == 3
    project.write("def test_a(counters): counters(touch, 10)")
    project.run(SAVE, "test_it.py", passed=1)
    assert list(stored(project)["tests"]) == ["test_it.py::test_a", "test_more.py::test_c"]
    (project.path / "test_more.py").unlink()
    project.run(SAVE, passed=1)
    assert list(stored(project)["tests"]) == ["test_it.py::test_a"]


def test_xdist_workers_save_and_compare_as_one_process_does(project, monkeypatch):
    project.write("""
        @pytest.mark.xdist_group("some")
        def test_grouped(counters):
            counters(touch, 50)

        @pytest.mark.parametrize("pages", [200, 300, 400, 500])
        def test_it(counters, pages):
            counters(touch, scaled(pages))
    """)
    workers = ["-n2", "--dist=loadgroup", ONLY_FAULTS]
    project.run(SAVE, *workers, plugins=["xdist"], passed=5)
    values = {test: figures["page-faults"]["value"] for test, figures in stored(project)["tests"].items()}
    expected = {f"test_it.py::test_it[{pages}]": pages for pages in (200, 300, 400, 500)}
    assert values == expected | {"test_it.py::test_grouped": 50}
    monkeypatch.setenv("PERCENT", "105")
    result = project.run(COMPARE, *workers, "--junitxml=report.xml", plugins=["xdist"], passed=1, failed=4)
    assert sum(line.endswith(" WORSE") for line in result.outlines) == 4
    assert 'name="counters.page-faults" value="525"' in (project.path / "report.xml").read_text()


@pytest.mark.parametrize(
    ("mishap", "status"),
    [
        ("raise KeyboardInterrupt", pytest.ExitCode.INTERRUPTED),
        ("os.fsync = lambda fd: os.kill(os.getpid(), 9)", -signal.SIGKILL),
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))", pytest.ExitCode.TESTS_FAILED),
    ],
)
def test_an_interrupted_save_leaves_the_old_baseline_whole(project, mishap, status):
    project.write(SCALED)
    project.run(SAVE, passed=1)
    edit(project, tests={f"workloads.py::{n}": {"cs": {"value": 1, "noise": 0}} for n in range(2000)})
    before = (project.path / "base.json").read_bytes()
    project.write(f"import resource\n{SCALED}\ndef test_mishap(): {mishap}")
    assert project.run(SAVE).ret == status
    assert (project.path / "base.json").read_bytes() == before


def test_a_damaged_baseline_stops_the_run_with_the_file_and_the_place(project):
    project.write(SCALED)
    (project.path / "base.json").write_text(
        SAMPLE.read_text().replace('  "python"', '<<<<<<< HEAD\n"python"')
    )
    result = project.run(COMPARE)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "base.json is damaged: line 3, column 1" in result.text
    assert "nothing of it is kept" in project.run(SAVE, passed=1).text
    project.run(COMPARE, passed=1)


def test_a_version_1_file_is_saved_as_version_2_with_all_its_figures(tmp_path):
    old = _baseline.load(str(SAMPLE))
    assert old.tests["test_it.py::test_it"]["instructions:u"] == Figure(1_250_000, 12)
    _baseline.save(old, str(tmp_path / "new"))
    assert _baseline.load(str(tmp_path / "new")) == old._replace(version=2)


def test_the_stored_sample_reads_and_is_written_back_the_same(tmp_path):
    sample = _baseline.load(str(NEWEST_SAMPLE))
    assert sample.hash_seed == 0
    assert sample.tests["test_it.py::test_it"]["instructions:u"] == Figure(1_250_000, 12, identity="0:1:u")
    assert sample.tests["test_it.py::test_other[café] #2"] == {"page-faults": Figure(40, 1, user_only=True)}
    (tmp_path / "link").symlink_to("copy")
    _baseline.save(sample, str(tmp_path / "link"))
    assert (tmp_path / "copy").read_bytes() == NEWEST_SAMPLE.read_bytes()
    assert sorted(os.listdir(tmp_path)) == ["copy", "link"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_baseline_saved_by_a_windows_editor_reads_the_same(tmp_path, encoding):
    text = json.dumps(json.loads(SAMPLE.read_text()), indent="\t", ensure_ascii=False)
    (tmp_path / "base.json").write_text(text, encoding=encoding, newline="\r\n")
    assert _baseline.load(str(tmp_path / "base.json")) == _baseline.load(str(SAMPLE))


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        (b"1000", b'"1000"', '"test_it.py::test_it" > "page-faults" > "value" is "1000"'),
        (b"1000", b"NaN", '"value" is NaN'),
        (b"1000", b"-1", '"value" is -1'),
        (b"1000", b"true", '"value" is true'),
        (b'"noise": 12,', b"", '"instructions:u" > "noise" is missing'),
        (b'"instructions:u"', b'"page-faults"', '"page-faults" appears twice'),
        (b'"cpu"', b'"CPU"', '"cpu" is missing'),
        (b'"version": 1', b'"version": 3', "has version 3"),
        (b"\\u00e9", b"\xe9", "line 15: the text is not UTF-8"),
        pytest.param(b"1000", b"[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(SAMPLE.read_bytes(), b"", "line 1, column 1", id="empty"),
        pytest.param(SAMPLE.read_bytes(), b"[]", "not a JSON object", id="list"),
    ],
)
def test_each_kind_of_damage_is_located(tmp_path, old, new, place):
    (tmp_path / "base.json").write_bytes(SAMPLE.read_bytes().replace(old, new))
    with pytest.raises(Error, match=r"base\.json") as raised:
        _baseline.load(str(tmp_path / "base.json"))
    assert place in str(raised.value)


def test_an_endless_file_is_refused():
    with pytest.raises(Error, match="larger than 64 MiB"):
        _baseline.load("/dev/zero")


def test_a_baseline_knows_a_counter_by_its_identity_and_not_its_label(project):
    project.write(SCALED)
    project.run(SAVE, "--counters-events=page-faults/name=x/", passed=1)
    strictly = (COMPARE, "--counters-strict")
    project.run(*strictly, "--counters-events=faults", passed=1)
    other = project.run(*strictly, "--counters-events=minor-faults/name=x/", failed=1)
    assert "it is page-faults in the baseline, and minor-faults now" in other.text
