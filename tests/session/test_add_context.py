import os

import pytest

from support import view


@pytest.fixture
def demo(script):
    script("create demo -o t; enable-event -u app:a -c one; enable-event -u app:b -c two")


@pytest.mark.parametrize(
    ("options", "place"),
    [
        ("", "all channels"),
        ("-c one", "channel one"),
        ("-e app:a", "event app:a"),
        ("--event app:b --channel two --session demo", "event app:b channel two"),
    ],
)
def test_it_says_where_each_context_went(script, demo, options, place):
    assert script(f"add-context -u -t vtid {options}").stdout == f"UST context vtid added to {place}\n"


@pytest.mark.needs("bpf")
def test_with_both_u_and_k_the_context_goes_to_the_kernel_with_a_warning(script):
    done = script("create demo -o t; add-context -u -k -t prio")
    assert done.stdout == "kernel context prio added to all channels\n"
    assert "warning" in done.stderr


def test_a_mistake_exits_1_with_nothing_applied(script):
    assert "no current session" in script("add-context -u -t vtid", check=1).stderr
    script("create demo -o t")
    for options in ("", "-u", "-t vtid", "-u -t vtid -t bogus", "-u -t vtid -t perf:thread:bogus"):
        assert script(f"add-context {options}", check=1).stdout == ""
    script("add-context -u -t vtid --bogus", check=2)
    assert "vtid" not in script("status").stdout


@pytest.mark.parametrize(
    ("options", "refusal"),
    [
        ("-t prio", "prio: the user domain has no context"),
        ("-t perf:cpu:faults", "perf:cpu:faults: the user domain has no context"),
        ("-t vpid -t vpid", "vpid: duplicate field"),
        ("-t perf:thread:999999:1", "perf:thread:999999:1: "),
    ],
)
def test_a_refusal_exits_4_and_the_others_are_applied(script, demo, options, refusal):
    done = script(f"add-context -u {options} -t vtid", check=4)
    assert done.stderr.startswith(refusal)
    assert "vtid" in script("status").stdout


@pytest.mark.parametrize(("option", "what"), [("-s", "session"), ("-c", "user channel"), ("-e", "event")])
def test_an_unknown_place_refuses_every_context(script, demo, option, what):
    lines = script(f"add-context -u -t vtid -t vpid {option} nope", check=4).stderr.splitlines()
    assert [line.split(" 'nope'")[0] for line in lines] == [f"vtid: unknown {what}", f"vpid: unknown {what}"]


def test_help_lists_the_types_in_80_columns(script):
    text = script("add-context -h").stdout
    assert max(map(len, text.splitlines())) <= 80
    assert all(word in text for word in ("pthread_id", "branch-misses", "example:", "raw:rNNN:NAME"))
    assert {"--type", "-t", "--event"} <= set(script("add-context --list-options").stdout.split())


@pytest.mark.needs("bpf")
def test_a_kernel_counter_is_tried_when_it_is_added(script):
    done = script("create demo -o t; add-context -k -t prio -t perf:cpu:999999:1 -t perf:faults", check=4)
    assert done.stderr.startswith("perf:cpu:999999:1: cannot open the counter")
    assert "Contexts: prio, perf:faults\n" in script("status").stdout


@pytest.mark.needs("bpf")
def test_one_kernel_event_is_found_under_any_rule_that_records_it(script, tmp_path):
    script(f"create demo -o t; track -k --pid {os.getpid()}; enable-event -k 'sched:sched_sw*'")
    script("enable-event -k --syscall 'clos*'; add-context -k -e sched_switch -t nice")
    script("add-context -k -e syscall_exit_close -t prio")
    assert "unknown event" in script("add-context -k -e sched_waking -t nice", check=4).stderr
    script("start; stop")
    fields = {event["name"]: set(event["context"]) & {"nice", "prio"} for event in view(tmp_path / "t")}
    assert fields["sched_switch"] == {"nice"}
    assert (fields["syscall_entry_close"], fields["syscall_exit_close"]) == (set(), {"prio"})


@pytest.mark.needs("bpf")
def test_a_filter_can_read_a_counter_that_was_added_before(script):
    script("create demo -o t; add-context -k -t perf:cpu:faults")
    assert "created" in script("enable-event -k sched_switch -f '$ctx.perf:cpu:faults > 3'").stdout
