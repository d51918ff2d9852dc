import os
import re
import shutil
import signal
import stat
import subprocess
import time
from pathlib import Path

import pytest

from support import NOBODY, PMUTRACE, babeltrace, pmutrace, python, run, unprivileged, view

# Imports all that it needs, and only then gives up root altogether.
AS_NOBODY = f"""
    import os, sys, difflib, json, locale
    from pmutrace import cli
    cli.load(sys.argv[1])
    os.setgroups([]); os.setgid({NOBODY}); os.setuid({NOBODY})
    sys.exit(cli.main(sys.argv[1:]))
"""
# Dies at the Nth step that touches a file.
DIES_AT = """
    import os, sys
    from pmutrace import cli
    cli.load(sys.argv[2])
    left = int(sys.argv[1])
    def hook(event, arguments):
        global left
        if event in ("os.rename", "os.remove", "os.mkdir", "os.link", "os.chmod"):
            left -= 1
            if left == 0:
                os.kill(os.getpid(), 9)
    sys.addaudithook(hook)
    sys.exit(cli.main(sys.argv[2:]))
"""


def test_twenty_commands_at_once_lose_no_update(script):
    script("create demo -o t")
    commands = [[*PMUTRACE, "enable-event", "-u", f"app:e{n}"] for n in range(20)]
    assert [p.wait() for p in [subprocess.Popen(c, stdout=subprocess.DEVNULL) for c in commands]] == [0] * 20
    assert sorted(map(int, re.findall(r"app:e(\d+)", script("status").stdout))) == list(range(20))


@pytest.mark.parametrize(
    ("before", "command"), [("status", "start"), ("start", "stop"), ("start", "destroy")]
)
def test_a_command_killed_at_any_step_leaves_valid_state(script, home, before, command):
    for step in range(1, 100):
        script(f"create demo -o t{step}; enable-event -u -a; {before}")
        status = run(*python(DIES_AT), step, command, check=False).returncode
        assert "damaged" not in script("status --all").stdout
        script("destroy --all")
        assert not list(home.rglob("[!.]*.run"))
        if status == 0:
            break
        assert status == -signal.SIGKILL
    assert 1 < step < 99


@pytest.mark.needs("bpf", "babeltrace2")
def test_a_dead_recorder_is_reported_and_cleared(script, tmp_path, home):
    status = script("create demo -o t; enable-event -k sched_switch; start; status").stdout
    os.kill(int(re.search(r"recorder: pid (\d+)", status)[1]), signal.SIGKILL)
    deadline = time.monotonic() + 30
    while "recorder is dead" not in script("status").stdout:
        assert time.monotonic() < deadline
    assert "died" in script("destroy").stderr
    assert not [*home.rglob("*.recorder"), *home.rglob("*.socket"), *home.rglob("*.session")]
    babeltrace(tmp_path / "t")


def test_a_damaged_session_is_named_and_can_be_destroyed(script, home):
    script("create demo -o t; enable-event -u -a; start")
    [file] = home.rglob("demo.session")
    file.write_text("{")
    assert f"{file} is damaged" in script("status", check=1).stderr
    script("destroy")
    assert not list(home.rglob("*.run"))


def test_a_stored_session_of_version_1_opens_whole(script, home):
    script("create demo -o t")
    [file] = home.rglob("demo.session")
    shutil.copyfile(Path(__file__).with_name("version-1.session"), file)
    assert script("status").stdout == Path(__file__).with_name("version-1.txt").read_text()


@pytest.mark.parametrize("name", ["../x", "a/b", ".hidden", "", "a\nb", "x" * 200])
def test_names_cannot_escape_their_folder(script, name):
    assert "name" in pmutrace("create", name, check=1).stderr
    script("create demo -o t")
    assert "name" in pmutrace("enable-channel", "-u", name, check=1).stderr


@pytest.mark.needs("babeltrace2")
def test_odd_names_stay_text_in_the_metadata(script, program, tmp_path):
    name = 'a "b" \\ }; * é'
    pmutrace("create", name, "-o", tmp_path / "t")
    pmutrace("enable-event", "-u", "-a", "-c", name)
    script("start")
    program().emit("a")
    script("stop")
    assert len(babeltrace(tmp_path / "t")) == len(view(name)) == 1


def test_a_session_never_takes_a_folder_that_is_in_use(script, program):
    assert "already writes" in script("create one -o t; create two -o t", check=1).stderr
    script("enable-event -u -a; start")
    program().emit("a")
    assert "already holds a trace" in script("destroy; create two -o t", check=1).stderr


@pytest.mark.needs("root")
def test_one_user_cannot_see_anothers_sessions(script, home):
    script("create secret -o t")
    assert "unknown session" in run(*python(AS_NOBODY), "destroy", "secret", check=1).stderr
    assert stat.S_IMODE((home / "0").stat().st_mode) == 0o700


@pytest.mark.needs("root")
@pytest.mark.parametrize(
    "spoil",
    [
        lambda home: os.chown(home, NOBODY, NOBODY),
        lambda home: os.chown(home / "0", NOBODY, NOBODY),
        lambda home: home.chmod(0o777),
        lambda home: (home / "0").chmod(0o770),
    ],
)
def test_root_takes_nothing_from_state_that_another_user_could_write(script, home, spoil):
    script("create demo -o t; enable-event -u -a")
    spoil(home)
    assert "cannot hold state" in script("start", check=1).stderr


@pytest.mark.needs("root", "babeltrace2")
def test_roots_session_sees_other_users_and_distrusts_what_they_leave(script, program, tmp_path, home):
    app = program(unprivileged())
    script("create demo -o t; enable-event -u -a; add-context -u -t vuid; start")
    app.emit("a b")
    [posted] = (home / "public").glob("*.run")
    theirs = Path(f"/var/tmp/pmutrace-{posted.stem}/ust/{NOBODY}")
    (tmp_path / "secret").write_text("root only")
    [good] = theirs.glob("[!.]*")
    plant = f"mkdir channel0-1-x; echo junk >channel0-1-x/metadata; ln -s {tmp_path}/secret {good}/link"
    run(*unprivileged(), "sh", "-c", f"{plant}; mkfifo {good}/fifo", cwd=theirs)
    assert "left out" in script("stop").stderr
    assert [event["context"]["vuid"] for event in view(tmp_path / "t")] == [NOBODY] * 2
    assert len(babeltrace(tmp_path / "t")) == 2
    assert not theirs.exists()


@pytest.mark.needs("root")
def test_a_users_session_does_not_see_roots_programs(script, program, user_path):
    def as_user(*arguments):
        return run(*unprivileged(), *PMUTRACE, *arguments, cwd=user_path)

    as_user("create", "mine", "-o", "t")
    as_user("enable-event", "-u", "-a")
    as_user("start")
    program().emit("a")
    program(unprivileged()).emit("b")
    as_user("destroy")
    assert [event["name"] for event in view(user_path / "t")] == ["app:b"]


@pytest.mark.parametrize(
    "rules", ["-u a:a a:b", pytest.param("-k sched_switch sched_waking", marks=pytest.mark.needs("bpf"))]
)
def test_a_change_that_was_stored_but_never_took_effect_is_reported(script, rules):
    domain, first, second = rules.split()
    script(f"create demo -o t; enable-event {domain} {first}; start")
    assert "cut short" not in script("status").stdout
    dies_once_stored = """
        import os, sys
        from pmutrace import cli
        from pmutrace.session import state
        save = state.save
        state.save = lambda session: (save(session), os.kill(os.getpid(), 9))
        cli.main(sys.argv[1:])
    """
    run(*python(dies_once_stored), "enable-event", domain, second, check=-signal.SIGKILL)
    assert "cut short" in script("status").stdout
    assert "cut short" not in script("stop; start; status").stdout


def test_a_folder_that_is_removed_while_recording_is_reported(script, tmp_path):
    script("create demo -o t; enable-event -u -a; start")
    shutil.rmtree(tmp_path / "t")
    assert "was removed" in script("status").stdout
    assert "was removed" in script("stop", check=4).stderr
