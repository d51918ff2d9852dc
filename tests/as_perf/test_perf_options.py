"""Each option and command of the installed perf is taken, or refused by name."""

import re

import pytest

from pmutrace import cli
from pmutrace.cli import perf_filters, perf_options, record
from pmutrace.control.settings import Rule
from pmutrace.errors import Error, UsageError

from support import perf

COMMANDS = ("stat", "record", "report", "script", "list", "top", "trace", "diff")
OPTION = re.compile(r"^ {4}(?:(-\w),? +| {4})(--[-\w]+)?(\[=| <)?", re.MULTILINE)
# In perf-stat(1), but not in the help of a perf that was built without BPF or libpfm.
ONLY_IN_THE_MANUAL = [("-b", "--bpf-prog", " <"), ("", "--bpf-counters", ""), ("", "--bpf-attr-map", " <")]
ONLY_IN_THE_MANUAL += [("", f"--no-{name}", "") for name in ("scale", "big-num", "metric-only")]
# pmutrace or LTTng already uses these letters. Only their long forms have perf's meaning.
RELEASED = {("report", "-M"), ("list", "-d")}


def outcome(command, *words):
    try:
        args = vars(cli.load(command).parser().parse_args(words))
    except Error as error:
        return error
    return {name: value for name, value in args.items() if not name.endswith("_options")}


@pytest.mark.needs("perf")
@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_in_perfs_help_is_taken_or_refused_by_name(command, monkeypatch):
    # An option must not pass as the prefix of another.
    monkeypatch.setattr(perf_options._Options, "_completed", lambda self, flag: flag)
    done = perf(command, "-h", check=False)
    options = [each for each in OPTION.findall(done.stdout + done.stderr) if any(each[:2])]
    assert len(options) >= (5 if command == "list" else 20)
    for short, long, value in options + ONLY_IN_THE_MANUAL * (command == "stat"):
        found = []
        for flag in (flag for flag in (short, long) if flag and (command, flag) not in RELEASED):
            result = outcome(command, flag, *["1"] * (value == " <"))
            if isinstance(result, UsageError):
                assert re.match(f"perf's '{command} {flag}' is not supported: .+; ", str(result)), result
            elif isinstance(result, dict):
                operands = ("command", "traces", "trace", "old", "pattern", "patterns")
                assert not any(map(result.get, operands)), f"the value of {flag} was taken for an operand"
            else:
                assert "expected one argument" not in str(result), result
            found.append(result if isinstance(result, dict) else type(result))
        assert found[1:] in ([], found[:1]), f"{short} and {long} differ"


@pytest.mark.needs("perf")
def test_every_command_of_perf_is_ours_or_refused_by_name(capsys):
    commands = re.findall(r"^   ([-\w]+) +\w", perf("--help").stdout, re.MULTILINE)
    assert len(commands) > 25
    for command in set(commands) - {*cli.COMMANDS, "version"}:
        assert cli.main([command]) == 2
        assert re.match(f"pmutrace: perf's '{command}' is not supported: .+[;,] ", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("command", "perfs", "ours"),
    [
        ("stat", "--time 20 --rep=2 ls -T", "--timeout 20 -r 2 ls -T"),
        ("stat", "--no-inherit --inherit --metric-only --no-metric-only --scale ls", "ls"),
        ("stat", "-aT -x, -- ls", "-a -M transaction -x, ls"),
        ("record", "-agNz3 -k mono -r 1 ls -k", "-a -g ls -k"),
        ("record", "-m 16 -t 12,13 -t vtid ls", "--mmap-pages 16 --tid 12,13 --type vtid ls"),
        ("record", "-m 1M ls", "--buffer-size 1048576 ls"),
        ("report", "-f trace -s dso --tui", "trace --sort dso --stdio"),
        ("script", "-F -period -f", "--fields=-period"),
    ],
)
def test_perfs_spelling_means_the_same_as_ours(command, perfs, ours):
    assert isinstance(expected := outcome(command, *ours.split()), dict)
    assert outcome(command, *perfs.split()) == expected


def test_an_unknown_or_unclear_option_is_still_a_usage_error():
    for word in ("--nonsense", "--per", "-Z"):
        assert f"unrecognized arguments: {word}" in str(outcome("stat", word, "ls"))


@pytest.mark.parametrize(("words", "said"), [("-m 8192", "taken as bytes"), ("-o -", "a folder called '-'")])
def test_a_released_flag_that_perf_reads_otherwise_says_what_was_understood(words, said, capsys):
    assert isinstance(outcome("record", *words.split(), "ls"), dict)
    assert said in capsys.readouterr().err


@pytest.mark.parametrize(
    ("perfs", "ours"),
    [
        ('prev_comm ~ "hot*"', 'prev_comm == "hot*"'),
        ("(next_comm~'!kw*')||prev_comm=='a b'", '(next_comm != "kw*")||prev_comm == "a b"'),
        ("prev_comm != bash && common_pid!=1", 'prev_comm != "bash" && $ctx.tid != 1'),
        ("prev_prio >= 120 && CPU & 1", "prev_prio >= 120 && $ctx.cpu_id & 1"),
        ('prev_comm == next_comm && $ctx.prio == 120 && prev_prio < 20 && prev_comm == "CPU == 1"', None),
        ("~prev_state & ~1", None),
    ],
)
def test_a_filter_is_rewritten_only_where_it_has_perfs_syntax(perfs, ours):
    assert perf_filters.as_ours(perfs, "sched:*") == (ours or perfs)


@pytest.mark.parametrize("text", ["CPU == 1", "comm == owner", "common_pid != 0"])
def test_a_filter_for_a_programs_own_events_is_never_perfs(text):
    assert record._rules([text]) == ((), text)


def test_a_filter_after_several_events_keeps_its_released_meaning_and_says_so(capsys):
    events = [Rule("sched:sched_switch"), Rule("sched:sched_waking")]
    rules, _ = record._rules([*events, 'comm == "a"'])
    assert [rule.filter for rule in rules] == ['comm == "a"'] * 2
    assert "for all 2 -e before it" in capsys.readouterr().err
