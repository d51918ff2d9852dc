"""`record --switch-output` and `--overwrite`, on programs whose events are known."""

import re
import sys

import pytest

from support import pmutrace, run

pytestmark = pytest.mark.needs("bpf")

SEEKS = ["-e", "syscalls:sys_enter_lseek", "--filter", "fd == 999"]
# Each of its calls has the next number. After each batch, it waits until a new folder has come.
NUMBERED = """
import ctypes, glob, os, signal, sys, time
batches, calls, signals = map(int, sys.argv[1:])
seek = ctypes.CDLL(None).lseek
for batch in range(batches):
    before = set(glob.glob("out.*"))
    for number in range(batch * calls, (batch + 1) * calls):
        seek(999, ctypes.c_long(number), 0)
    if batch == batches - 1:
        break
    if signals:
        os.kill(os.getppid(), signal.SIGUSR2)
    while not set(glob.glob("out.*")) - before:
        time.sleep(0.01)
"""


def record(folder, options, batches, calls, signals=0):
    command = [sys.executable, "-c", NUMBERED, batches, calls, signals]
    return pmutrace("record", "-o", "out", *options, *command, cwd=folder)


def numbers(folder):
    return [int(n) for n in re.findall(r"offset=(\d+)", pmutrace("script", "-i", folder).stdout)]


def test_each_signal_begins_a_folder_with_perfs_name(tmp_path):
    record(tmp_path, [*SEEKS, "--switch-output"], 3, 100, signals=1)
    parts = sorted(tmp_path.iterdir())
    assert all(re.fullmatch(r"out\.\d{16}", part.name) for part in parts)
    assert [numbers(part) for part in parts] == [list(range(n, n + 100)) for n in (0, 100, 200)]


@pytest.mark.needs("babeltrace2")
def test_switching_by_time_loses_and_doubles_nothing(tmp_path):
    record(tmp_path, [*SEEKS, "--switch-output=1s"], 2, 500)
    parts = sorted(tmp_path.iterdir())
    text = "".join(run("babeltrace2", part).stdout for part in parts)
    assert len(parts) >= 2
    assert re.findall(r"offset = (\d+)", text) == [str(n) for n in range(1000)]


def test_only_the_last_folders_are_kept(tmp_path):
    record(tmp_path, [*SEEKS, "--switch-output=signal", "--switch-max-files", "2"], 4, 1, signals=1)
    assert [numbers(part) for part in sorted(tmp_path.iterdir())] == [[2], [3]]


def test_a_single_folder_can_have_the_time_in_its_name(tmp_path):
    said = record(tmp_path, [*SEEKS, "--timestamp-filename"], 1, 3).stderr
    [folder] = tmp_path.glob("out.*")
    assert f"pmutrace: the trace is in {folder}" in said
    assert numbers(folder) == [0, 1, 2]


def test_samples_are_switched_by_size_with_their_names(app, tmp_path):
    script = f"until ls -d out.* >/dev/null 2>&1; do {app} 400; done"
    options = ["-e", "page-faults:u", "-c", "1", "--switch-output=64K"]
    pmutrace("record", "-o", "out", *options, "sh", "-c", script, cwd=tmp_path)
    assert " touch+" in pmutrace("script", "-i", min(tmp_path.iterdir())).stdout


def test_overwrite_keeps_the_newest_events(tmp_path):
    assert "only the newest" in record(tmp_path, [*SEEKS, "--overwrite", "-m", "64k"], 1, 20_000).stderr
    kept = numbers(tmp_path / "out")
    assert 100 < len(kept) < 15_000
    assert kept[-100:] == list(range(19_900, 20_000))


def test_overwrite_saves_the_buffer_at_a_signal(tmp_path):
    record(tmp_path, [*SEEKS, "--overwrite", "--switch-output"], 2, 10, signals=1)
    assert [numbers(part) for part in sorted(tmp_path.iterdir())] == [list(range(10)), list(range(20))]


def test_overwrite_keeps_samples_too(app, tmp_path):
    pmutrace("record", "-o", tmp_path, "--overwrite", "-e", "page-faults:u", "-c", "1", app, 400)
    assert pmutrace("script", "-i", tmp_path).stdout.count(" touch+") == 400


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--switch-output=10", "a size in B, K, M or G"),
        ("--switch-output=0s", "a time in s, m, h or d"),
        ("--switch-max-files 2", "needs --switch-output"),
        ("--overwrite --switch-output=1M", "does not grow"),
    ],
)
def test_what_cannot_be_switched_is_refused(options, said, tmp_path):
    assert said in pmutrace("record", "-o", "out", *options.split(), "true", cwd=tmp_path, check=1).stderr
    assert not list(tmp_path.iterdir())
