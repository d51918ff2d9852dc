import time

import pytest

from support import pmutrace, view

RECORDER = "create web --snapshot -o t; enable-event -u -a; start"


@pytest.fixture(autouse=True)
def no_trigger_stays(script):
    yield
    for line in pmutrace("list-triggers").stdout.splitlines():
        if line.startswith("- name: "):
            pmutrace("remove-trigger", line.removeprefix("- name: "))


def listing_with(text):
    deadline = time.monotonic() + 60
    while text not in (listing := pmutrace("list-triggers").stdout):
        assert time.monotonic() < deadline, listing
    return listing


def span(name, body):
    return f"with pmutrace.span({name!r}): {body}"


def test_a_slow_span_saves_a_snapshot_that_holds_it_and_so_does_one_that_stays_open(
    script, program, tmp_path
):
    script(RECORDER)
    script("add-trigger --condition=span-exceeds --name=GET* --time=100ms --action=snapshot-session web")
    script("add-trigger --name never --condition=span-exceeds --time=1000s --action=stop-session web")
    app = program()
    app(span("POST", "time.sleep(0.11)"))
    app(span("GET /", "time.sleep(0.11)"))
    assert "fired: 0" in listing_with("fired: 1, last by span 'GET /' took")
    [snapshot] = (tmp_path / "t").iterdir()
    assert view(snapshot, "span:end")[-1]["fields"]["span_name"] == "GET /"
    app("pmutrace.span('GET /hang').__enter__()")
    listing_with("fired: 2, last by span 'GET /hang' was still open")
    assert len(list((tmp_path / "t").iterdir())) == 2


def test_a_costly_span_is_charged_for_the_tasks_that_it_starts_and_no_others(script, program):
    script("add-trigger --condition=span-exceeds --counter=page-faults --count=2000 --action=notify")
    program()(
        "async def part(pages): touch(pages); await asyncio.sleep(0.15)\n"
        "async def work(name, pages):\n"
        "    with pmutrace.span(name):\n"
        "        for _ in range(3): await asyncio.create_task(part(pages))\n"
        "async def main(): await asyncio.gather(work('cheap', 10), work('costly', 1000))\n"
        "asyncio.run(main())"
    )
    assert "errors: none\n  actions" in listing_with("fired: 1, last by span 'costly' caused 3")


def test_a_span_whose_counter_was_not_read_is_reported_as_not_looked_at(script, program):
    script("add-trigger --condition=span-exceeds --counter=page-faults --count=500 --action=notify")
    app = program()
    app("import ctypes")
    app(span("first", "pass"))
    app(
        "ctypes.CDLL(None).prctl(31, 0, 0, 0, 0); touch(100); time.sleep(0.01)"
    )  # PR_TASK_PERF_EVENTS_DISABLE
    app(span("unread", "touch(1000)"))
    assert "fired: 0" in listing_with("1 events or spans could not be looked at")


def test_rate_policies_choose_among_the_firings_and_a_burst_does_not_fill_the_disk(script, program, tmp_path):
    script(RECORDER)
    script(
        "add-trigger --condition event-rule-matches --type user --name app:* --filter 'n >= 1000' --capture n"
        " --action snapshot-session web --path every --rate-policy every:400"
        " --action snapshot-session web --path once --rate-policy once-after:7 --max-size 64k"
        " --action snapshot-session web"
    )
    program()("emit(2000)")
    listing_with("fired: 1000, last by app:step, n = 1999")
    counts = [len(list((tmp_path / name).iterdir())) for name in ("every", "once", "t")]
    assert counts[:2] == [2, 1]
    assert 1 <= counts[2] <= 16


def test_actions_start_rotate_and_stop_a_session_in_their_order(script, program, tmp_path):
    actions = " ".join(f"--action {each}-session s" for each in ("start", "rotate", "stop", "snapshot"))
    script(f"create s -o t; enable-event -u -a; add-trigger --condition event-rule-matches -t user {actions}")
    program()("emit(1)")
    assert listing_with("errors: 1, the last: session s is not a snapshot session").count("done: 1") == 3
    assert len(list((tmp_path / "t/archives").iterdir())) == 1
    assert "[inactive]" in script("status").stdout


@pytest.mark.needs("bpf")
def test_a_system_call_fires_a_trigger(script, program):
    app = program()
    rule = f"--type kernel:syscall:entry --name getppid --filter '$ctx.vpid == {app.pid}'"
    script(f"add-trigger --condition event-rule-matches {rule} --capture $ctx.vpid --action notify")
    app("os.getppid(), os.getppid()")
    listing_with(f"fired: 2, last by syscall_entry_getppid, $ctx.vpid = {app.pid}")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--condition span-exceeds --action notify", "either --time"),
        ("--condition span-exceeds --counter nothing --count 1 --action notify", "nothing"),
        ("--condition span-exceeds --time 1s --action notify --rate-policy every:0", "above 0"),
    ],
)
def test_a_trigger_that_cannot_work_is_refused_and_not_kept(script, options, cause):
    assert cause in script(f"add-trigger {options}", check=1).stderr
    assert script("list-triggers").stdout == ""
