import json
import os
import sys

import pytest

from pmutrace import cli
from pmutrace.events.machine import Machine
from pmutrace.system import syscalls

import support
from support import pmutrace


def listed(*arguments, prefix=()):
    done = support.run(*prefix, *support.PMUTRACE, "list", "--json", *arguments)
    return {event["name"]: event for event in json.loads(done.stdout)["events"]}


def test_explain_shows_each_terms_bits_and_the_overlap(skylake):
    done = pmutrace("explain", "cpu/mem-loads,ldlat=30/u", "--sysfs", skylake)
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert {"config 0x1cd", "config1 0x1f", "umask=0x1 config:8-15", "exclude_kernel 1"} < set(lines)
    assert "ldlat is 31" in done.stderr


def test_explain_shows_scale_unit_sink_and_vendor_name(machines, skylake):
    text = pmutrace(
        "explain", "energy-pkg,r20d1", "--sysfs", skylake, "--cpuid", "GenuineIntel-6-5E-3"
    ).stdout
    assert "Joules" in text and "2.3283064365386963e-10" in text and "mem_load_retired.l3_miss" in text
    sink = pmutrace("explain", "cs_etm/@tmc_etr0/", "--sysfs", machines["arm64"]).stdout
    assert "@tmc_etr0=0x5f1c9a42  config2:0-31" in sink


def test_explain_json(skylake):
    done = pmutrace("explain", "--json", "--sysfs", skylake, "{cs,cpu/event=0x3c,@cfg1,@cfg2=x/}:u")
    wanted = {"pmu": "cpu", "type": 4, "config": 60, "leader": 0, "driver_config": ["cfg1", "cfg2=x"]}
    assert json.loads(done.stdout)["events"][1].items() >= wanted.items()


@pytest.mark.parametrize(
    ("context", "field", "codes"),
    [
        ("perf:cpu:raw:r0013c:x86unhalted", "perf_cpu_raw_r0013c_x86unhalted", [[4, 0x13C]]),
        ("perf:thread:raw:rffffffffffffffff:all", "perf_thread_raw_rffffffffffffffff_all", [[4, 2**64 - 1]]),
        ("perf:thread:page-fault", "perf_thread_page_fault", [[1, 2]]),
        ("perf:cpu:cpu/event=1,name=n/", "perf_cpu_n", [[4, 1]]),
        ("vtid", "vtid", []),
    ],
)
def test_explain_takes_contexts(context, field, codes, skylake):
    answer = json.loads(pmutrace("explain", context, "--json", "--sysfs", skylake).stdout)
    assert (answer["field"], [[event["type"], event["config"]] for event in answer["events"]]) == (
        field,
        codes,
    )


@pytest.mark.parametrize(
    ("context", "cause"),
    [
        ("perf:cpu:raw:13c:x", "is not 'r' and hex"),
        ("perf:cpu:raw:r13c:x:y", "too many ':'"),
        ("perf:thread:raw:r13c", "perf:thread:raw:rNNN:NAME"),
        ("perf:cpu:cs,faults", "names 2 events"),
    ],
)
def test_explain_refuses_a_bad_context(context, cause):
    assert cause in pmutrace("explain", context, check=1).stderr


def test_explain_opens_nothing(monkeypatch, capsys):
    monkeypatch.setattr(syscalls, "perf_event_open", lambda *_: pytest.fail("an event was opened"))
    assert cli.main(["explain", "cycles,page-faults"]) == 0
    assert "PERF_TYPE_SOFTWARE" in capsys.readouterr().out


def test_list_groups_by_kind_with_aliases_and_forms():
    text = pmutrace("list").stdout
    for part in (
        "Hardware events\n",
        "Software events\n",
        "Cache events\n",
        "also faults",
        "rNNN",
        "pmu/TERM=",
    ):
        assert part in text


def test_list_filters_by_part_glob_alias_and_kind():
    assert {"page-faults", "minor-faults"} <= listed("FAULT").keys()
    assert set(listed("dtlb-*-misses")) == {f"dTLB-{what}-misses" for what in ("load", "store", "prefetch")}
    assert "cycles" in listed("cpu-cycles")
    assert {event["kind"] for event in listed("sw").values()} == {"software"}
    assert "'page-faults'" in pmutrace("list", "page-fualts", check=1).stderr


def test_list_shows_the_gauges():
    assert "Gauges, for pmutrace.count" in pmutrace("list", "bytecodes").stdout
    for pattern in ("gauge", "Gauges", "python/*"):
        opens = {name: event["opens"] for name, event in listed(pattern).items()}
        assert opens == {"python/bytecodes/": True, "python/peak-bytes/": True}


def test_list_marks_a_metric_whose_events_do_not_open(monkeypatch, capsys):
    def open_only_software(attr, *_):
        if int.from_bytes(bytes(attr)[:4], sys.byteorder) != 1:
            raise FileNotFoundError(2, "No such file or directory")
        return os.open(os.devnull, os.O_RDONLY)

    monkeypatch.setattr(syscalls, "perf_event_open", open_only_software)
    assert cli.main(["list", "metric"]) == 0
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines()}
    assert "not here: " in lines["cache_miss_rate"] and "not here" not in lines["cs_per_second"]


@pytest.mark.needs("perf", "root")
@pytest.mark.parametrize("name", ["cycles", "page-faults", "L1-dcache-loads"])
def test_list_marks_what_perf_can_count(name):
    counted = "<not supported>" not in support.perf("stat", "-e", name, "true", check=False).stderr
    event = listed(name)[name]
    assert event["opens"] == counted
    assert counted or event["note"]


@pytest.mark.needs("root")
def test_list_marks_for_the_user_who_asks():
    with open("/proc/sys/kernel/perf_event_paranoid") as setting:
        is_allowed = int(setting.read()) < 2
    assert listed("cgroup-switches")["cgroup-switches"]["opens"]
    assert listed("cgroup-switches", prefix=support.unprivileged())["cgroup-switches"]["opens"] == is_allowed
    assert listed("context-switches", prefix=support.unprivileged())["context-switches"]["opens"]


def test_list_tries_each_event_of_a_machine_with_a_pmu(skylake, monkeypatch, capsys):
    def open_all_but_uncore(attr, pid, *_):
        if pid == -1:
            raise PermissionError(13, "Permission denied")
        return os.open(os.devnull, os.O_RDONLY)

    monkeypatch.setattr(cli.load("list"), "Machine", lambda: Machine(skylake, "GenuineIntel-6-55-4"))
    monkeypatch.setattr(syscalls, "perf_event_open", open_all_but_uncore)
    assert cli.main(["list", "--json"]) == 0
    status = {event["name"]: event["status"] for event in json.loads(capsys.readouterr().out)["events"]}
    assert status["mem_load_retired.l3_miss"] == status["cpu/tx-start/"] == "opens"
    assert status["unc_m_cas_count.rd"] == status["power/energy-pkg/"] == "denied"
    assert not any(name.startswith("unc_cha") for name in status)


@pytest.mark.needs("root")
def test_list_takes_lttngs_flags():
    tracepoints = listed("-k")
    assert tracepoints["sched:sched_switch"]["opens"] and "cycles" not in tracepoints
    assert "openat" in listed("-k", "--syscall")
    assert "span:begin" in listed("-u")


def test_list_shows_a_session_by_its_exact_name(tmp_path):
    pmutrace("create", "faults", "--output", tmp_path / "trace")
    assert pmutrace("list", "faults").stdout.startswith("Session faults")
    assert "page-faults" in pmutrace("list", "fault").stdout
    assert pmutrace("list").stdout.endswith("Sessions\n  faults\n")
