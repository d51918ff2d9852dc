"""Run the same command lines with the real lttng and with pmutrace, and compare the results."""

import contextlib
import io
import os
import re
import shlex
import subprocess
import time
from xml.etree import ElementTree

import pytest
from native.building import PROGRAMS, build

from pmutrace import cli

from support import PMUTRACE, run, unprivileged

LINES = """
    list
    create s1 --output {home}/s1
    create s1
    rotate
    enable-channel -u ch --discard --subbuf-size=32k --num-subbuf=2 --switch-timer=200000 --read-timer=200 --buffers-uid
    enable-channel -u blk --discard --blocking-timeout=inf --monitor-timer=5 --output=mmap -C 1M -W 3
    enable-event -u -c ch a:b,a:c
    enable-event -u -c blk l:* --loglevel=TRACE_INFO
    add-context -u -c ch -t vpid -t perf:thread:page-fault
    track -u --vuid=0,7 --vpid=12
    untrack -u --vuid=7
    track -u --vgid --all
    track -u --uid=0
    enable-rotation --timer=30m --size=10M
    enable-rotation --timer=1s
    disable-event -u -c ch a:c
    list
    list s1 --domain
    list s1 --channel=blk
    list nothing
    list --userspace
    save s1 -o {home}/saved
    save s1 -o {home}/saved
    disable-rotation --timer
    disable-rotation --timer
    regenerate statedump
    start
    rotate
    regenerate metadata
    regenerate statedump
    metadata regenerate
    clear
    stop
    rotate s1
    rotate
    disable-channel -u blk
    snapshot record
    load -i {home}/saved/s1.lttng
    load -i {home}/saved s1 --override-name=copy --override-url=file://{home}/copy
    list copy --channel=blk
    set-session copy
    destroy s1
    create s2 --snapshot --output {home}/s2
    snapshot list-output
    snapshot add-output {home}/o
    snapshot del-output 1
    snapshot add-output -n o -m 64M {home}/o
    snapshot list-output
    enable-event -u -a
    enable-event -p web --loglevel=WARNING
    start
    snapshot record --max-size=64M
    rotate
    create s3 --no-output
    add-trigger --name t --condition=event-rule-matches --type=user --name=x* --filter=n>1 --log-level=INFO.. -x xa --capture=n --action=notify --rate-policy=every:2 --action=snapshot-session s2 --name=k --path={home}/k --max-size=9M
    add-trigger --condition=event-rule-matches --type=user --action=start-session s2 --rate-policy=every:3
    add-trigger --name t --condition=event-rule-matches --type=user --action=notify
    list-triggers
    remove-trigger t
    remove-trigger trigger0
    remove-trigger t
    destroy --all
"""  # noqa: E501
# Elements whose text may differ, each with the reason. All others must be the same.
KNOWN = {
    "description": "the words are LTTng's",
    "live_timer_interval": "enable-channel prints -1",
    "filter_expression": "it adds the logger's name to a Python rule's",
}


class Tool:
    def __init__(self, command, home):
        self.command, self.home = command, home
        self.env = {**os.environ, "LTTNG_HOME": str(home), "HOME": str(home)}

    def __call__(self, line, check=False):
        words = shlex.split(line.format(home=self.home))
        return run(*unprivileged(), *self.command, *words, env=self.env, check=check, cwd=self.home)

    def outcome(self, line):
        """Whether it succeeded, and then every element's path and text."""
        done = self(f"--mi xml {line}")
        if done.returncode or "<success>false</success></command>" in done.stdout:
            return False, []
        text = re.sub(r"\d{8}T\d{6}\+\d{4}-\d{8}T\d{6}\+\d{4}-\d+", "CHUNK", done.stdout)
        root = ElementTree.fromstring(text.replace(str(self.home), "HOME").replace("/</path>", "</path>"))
        if line == "list --userspace":
            # pmutrace lists all of this user's programs, which may include those of another test.
            for programs in root.findall(".//{*}pids"):
                programs.clear()
        return True, sorted([str(root.attrib), *leaves(root, "")])


def leaves(element, path):
    path += f"/{element.tag}"
    if not len(element):
        yield path if element.tag.rpartition("}")[2] in KNOWN else f"{path}={element.text or ''}"
    for child in element:
        yield from leaves(child, path)


@pytest.fixture
def tools(user_path):
    for name in ("theirs", "ours"):
        run(*unprivileged(), "mkdir", user_path / name)
    theirs, ours = Tool(["lttng", "-n"], user_path / "theirs"), Tool([*PMUTRACE, "-n"], user_path / "ours")
    with subprocess.Popen([*unprivileged(), "lttng-sessiond", "--no-kernel", "-q"], env=theirs.env) as daemon:
        try:
            deadline = time.monotonic() + 60
            while theirs("list").returncode:
                assert time.monotonic() < deadline
                time.sleep(0.05)
            yield theirs, ours
        finally:
            ours("destroy --all")
            daemon.terminate()


@pytest.mark.needs("lttng", "lttng-sessiond")
def test_each_line_succeeds_or_fails_as_in_lttng_and_prints_the_same_elements(tools):
    theirs, ours = tools
    differences = {}
    for number, line in enumerate(map(str.strip, LINES.strip().splitlines())):
        wanted, found = theirs.outcome(line), ours.outcome(line)
        if wanted != found:
            lacking, extra = set(wanted[1]) - set(found[1]), set(found[1]) - set(wanted[1])
            differences[number, line] = re.sub(r"\{http.*?}", "", f"{wanted[0], found[0], lacking, extra}")
    assert not differences, "\n".join(map(str, differences.items()))


@pytest.mark.needs("cc", "lttng", "lttng-sessiond")
def test_list_has_lttngs_fields_for_a_running_program(tools, user_path):
    app = build("app.c", user_path / "app", PROGRAMS / "messages.c", "-llttng-ust", "-ldl", "-pthread")
    command = [*unprivileged(), *PMUTRACE, "run", app, "lines"]
    env = tools[0].env | {"LTTNG_UST_REGISTER_TIMEOUT": "-1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    found = []
    with subprocess.Popen(command, env=env, cwd=user_path, text=True, **pipes) as program:
        assert program.stdout.readline() == "ready\n"
        for tool in tools:
            text = tool("list -u --fields", check=True).stdout.partition(f"PID: {program.pid} ")[2]
            events = re.findall(r" +app:.*\n(?: +field: .*\n)*", text.partition("PID: ")[0])
            root = ElementTree.fromstring(tool("--mi xml list -u -f", check=True).stdout)
            trees = {
                event.findtext("{*}name"): list(leaves(event.find("{*}event_fields"), ""))
                for event in root.iterfind(f".//{{*}}pid[{{*}}id='{program.pid}']/{{*}}events/{{*}}event")
                if event.findtext("{*}name").startswith("app:")
            }
            found.append((sorted(events), trees))
    assert found[1] == found[0]
    assert len(found[0][0]) == len(found[0][1]) >= 8


SETTINGS = """
    create s --output {home}/trace
    enable-channel -u ch --subbuf-size=32k --num-subbuf=2 -C 1M -W 3 --switch-timer=5
    enable-event -u -c ch a:* --exclude a:b --loglevel=TRACE_INFO
    enable-event -u -c ch b:c --filter 'n > 1 && s == "<&>"'
    enable-event -p web --loglevel=WARNING --filter 'lineno > 3'
    add-context -u -c ch -t vpid -t perf:thread:page-fault
    track -u --vuid=0,7 --vpid=12
    enable-rotation --size=10M
    save s -o {home}/saved
"""


@pytest.mark.needs("lttng", "lttng-sessiond")
def test_each_tool_loads_what_the_other_saved(tools):
    theirs, ours = tools
    for line in SETTINGS.strip().splitlines():
        theirs(line, check=True), ours(line, check=True)

    def settings():
        lines = ours("status s", check=True).stdout.splitlines()
        return sorted(line for line in lines if "Output:" not in line)

    wanted = settings()
    ours(f"load --force -i {theirs.home}/saved", check=True)
    assert settings() == wanted
    theirs(f"load --force -i {ours.home}/saved/s.lttng", check=True)
    theirs("save --force -o {home}/saved", check=True)
    ours(f"load --force -i {theirs.home}/saved s", check=True)
    assert settings() == wanted


@pytest.mark.needs("lttng")
def test_every_command_and_option_of_lttng_is_taken_or_refused_by_name():
    def listed(*words):
        return run("lttng", "--no-sessiond", *words).stdout.split()

    def ours(*words):
        with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
            cli.main(list(words))
        return set(out.getvalue().split())

    assert set(listed("--list-options")) <= ours("--list-options")
    assert set(listed("--list-commands")) <= ours("--list-commands")
    for command in listed("--list-commands"):
        known = ours(command, "--list-options")
        for action in cli.load(command).parser()._actions if command in cli.COMMANDS else ():
            if type(action).__name__ == "Refuse":
                known |= set(action.option_strings)
        assert set(listed(command, "--list-options")) <= known, command
