import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support import view

SAMPLES = Path(__file__).with_name("samples")
SETTINGS = """
    create 'a<&>"b' -o t
    enable-event -u app:* --filter 'n != 1'
    enable-event -u --gc
    add-context -u -t vtid -t perf:page-faults:u -t $app.web:route
    add-context -u -e app:step -t procname
    track -u --vgid 0
    enable-rotation --timer 1h
"""


def test_a_session_comes_back_as_it_was_and_records_again(script, program, tmp_path):
    before = script(f"{SETTINGS}; untrack -u --vgid 0; track -u --vgid --all; start; status").stdout
    script("save -o saved; destroy; load -i saved")
    after = script("status").stdout
    assert after.replace(folder := after.split()[4], str(tmp_path / "t")) == before
    program()("emit(3)")
    script("stop")
    assert [event["fields"]["n"] for event in view(folder, "app:step")] == [0, 2]
    assert (
        ElementTree.fromstring(script("--mi xml list").stdout).findtext(".//{*}session/{*}name") == 'a<&>"b'
    )


@pytest.mark.needs("bpf")
def test_the_kernels_rules_come_back(script):
    script(
        "create s -o t; enable-channel -k c --subbuf-size=128k --num-subbuf=2 --read-timer=200 --output=mmap"
    )
    script(
        "enable-event -k -c c sched_switch,lttng_statedump_*,cpu-clock; enable-event -k -c c --syscall openat"
    )
    before = script("track -k --pid 1 --uid 0; add-context -k -t perf:cpu:page-fault; status").stdout
    assert script("save -o saved; load -f -i saved s; status").stdout == before


def test_the_first_format_of_saved_files_loads(script):
    status = script(f"load -i {SAMPLES}/format-1.lttng --override-url t; status").stdout
    assert status.splitlines()[2:] == (SAMPLES / "status.txt").read_text().splitlines()


def test_a_stored_session_of_version_2_opens(script, home):
    script("create s")
    shutil.copy(SAMPLES / "version-2.session", next(home.glob("*/s.session")))
    assert script("status s").stdout.splitlines()[2:] == (SAMPLES / "status.txt").read_text().splitlines()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("</sessions>", "", "not well-formed"),
        ("<sessions>", "<!DOCTYPE s [<!ENTITY a 'b'>]><sessions>", "DOCTYPE"),
        ("<sessions>", "<sessions>" + " " * (4 << 20), "larger than the limit"),
        ("format 1", "format 2", "upgrade"),
        ("<started>", "<run>true</run><started>", "cannot have <run>"),
        ("<name>channel0", "<name>../channel0", "cannot name a channel"),
        ("<subbuffer_count>4", "<subbuffer_count>400000", "up to 1G"),
        ("n != 1", "n !=", "cannot load"),
        ("page-faults:u", "no-such-counter", "no-such-counter"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_refused_and_changes_nothing(script, tmp_path, old, new, cause):
    (tmp_path / "bad.lttng").write_text((SAMPLES / "format-1.lttng").read_text().replace(old, new, 1))
    script("""create 'a<&>"b' -o kept""")
    assert cause in script("load --force -i bad.lttng --override-url t", check=1).stderr
    assert str(tmp_path / "kept") in script("status").stdout
