"""Counts during which a CPU goes offline or comes online, in a made-up sysfs that the command changes."""

import csv
import json

import pytest

from pmutrace.cli import main
from pmutrace.counting import block, host

WENT = "CPU 3 went offline during the count"
CAME = "CPU 4 came online during the count"
SOFTIRQS = "   CPU0 CPU1 CPU2 CPU3 CPU4\n HI: 0 0 0 0 0\n TIMER: {online} 9 9 9 {offline}\n"


@pytest.fixture
def kernel(machine):
    return machine("server")


@pytest.fixture
def stat(kernel, tmp_path, monkeypatch, capsys):
    """Runs `stat` on a shell script, in the folder of the CPUs. 0 to 3 are online, and each counts 1000."""
    cpus = tmp_path / "devices/system/cpu"
    (cpus / "cpu3/topology").mkdir(parents=True)
    (cpus / "offline").write_text("4\n")
    (cpus / "softirqs").write_text(SOFTIRQS.format(online=9, offline=5))
    monkeypatch.setattr(host, "PROC", str(cpus))
    monkeypatch.chdir(cpus)

    def run(script, *options):
        assert main(["stat", "-e", "cycles", *options, "--", "sh", "-c", script]) == 0
        return capsys.readouterr().err.splitlines()

    return run


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo 0-2 > online", WENT),
        ("mv cpu3/topology removed; mkdir cpu3/topology", WENT),  # and came back
        ("echo 0-4 > online", CAME),
        (f"printf '{SOFTIRQS.format(online=9, offline=6)}' > softirqs", CAME),  # and left again
        ("echo 0-2,4 > online", "CPU 3 went offline and CPU 4 came online during the count"),
    ],
)
def test_the_sum_is_marked(stat, script, cause):
    (row,) = map(json.loads, stat(script, "-j", "-a"))
    assert (row["value"], row["status"], row["note"]) == (4000, "estimated", f"may be too low: {cause}")


def test_a_count_with_no_change_is_not_marked(stat):
    (row,) = map(json.loads, stat(f"printf '{SOFTIRQS.format(online=20, offline=5)}' > softirqs", "-j", "-a"))
    assert (row["value"], row["status"], row["note"]) == (4000, "counted", "")


def test_cpus_that_were_not_chosen_do_not_matter(stat):
    (row,) = map(json.loads, stat("echo 0-2,4 > online", "-j", "-C", "0-1"))
    assert (row["value"], row["status"]) == (2000, "counted")


def test_the_table_marks_the_count_and_its_metric(stat):
    lines = stat("echo 0-2 > online", "-a", "-M", "ipc")
    (note,) = (line for line in lines if WENT in line)
    assert note.startswith("# cycles") and "ipc: estimated: may be too low" in note


def test_separated_values_have_the_mark_in_the_last_column(stat):
    (fields,) = csv.reader(stat("echo 0-2 > online", "-x,", "-a"))
    assert (fields[0], len(fields), fields[-1]) == ("4000", 7, f"(may be too low: {WENT})")


def test_with_a_row_for_each_cpu_a_new_cpu_gets_a_warning(stat):
    warning, *lines = stat("echo 0-2,4 > online", "-j", "-a", "-A")
    assert warning == f"pmutrace: warning: {CAME}, and has no row"
    assert [json.loads(line)["status"] for line in lines] == ["counted"] * 3 + ["estimated"]


@pytest.mark.parametrize("answer", [(0, 0, 0), None], ids=["stands still", "group is broken up"])
def test_a_stopped_counter_is_not_counted_with_the_true_cause(stat, kernel, answer):
    kernel.answer = lambda event: answer if event.cpu == 3 else (1000, 100, 100)
    row = json.loads(stat("echo 0-2 > online", "-j", "-a", "-A")[3])
    assert (row["value"], row["status"], row["note"]) == (None, "not-counted", WENT)


def test_switch_records_are_marked_when_a_new_cpu_has_no_ring(tmp_path, monkeypatch, capsys):
    online = tmp_path / "devices/system/cpu/online"
    online.parent.mkdir(parents=True)
    first = host.online_cpus()[0]
    monkeypatch.setattr(host, "SYS", str(tmp_path))
    cause = f"may be too low: CPU {first + 1} came online during the count"

    online.write_text(f"{first}\n")
    script = f"echo {first},{first + 1} > {online}"
    assert main(["stat", "-j", "-e", "context-switches:u", "--", "sh", "-c", script]) == 0
    row = json.loads(capsys.readouterr().err)
    assert row["status"] == "estimated" and cause in row["note"]

    online.write_text(f"{first}\n")
    counts = block.count("context-switches:u", inherit=True)
    with counts:
        online.write_text(f"{first},{first + 1}\n")
    (reading,) = counts.values()
    counts.close()
    assert reading.status == "estimated" and cause in reading.note
