"""LTTng's names select tracepoints, and its analyses give the figures of a known workload."""

import json
import os

import pytest
from analysis.switches import record_every_switch
from analysis.synthetic import report
from kernel.driving import events

from pmutrace.kernel.catalog import Catalog
from pmutrace.system import tracefs

from support import one_cpu, pmutrace, python, run

pytestmark = pytest.mark.needs("bpf")
needs_analyses = pytest.mark.needs("lttng-cputop-mi", "babeltrace")

WORKLOAD = """
    import ctypes, json, mmap, os, sys, time
    time.sleep(0.01)  # The analyses know a thread from its first switch on.
    ctypes.CDLL(None).prctl(15, b"workload")
    while time.thread_time() < 0.3: sum(range(100_000))
    for _ in range(25): time.sleep(0.002)
    for _ in range(77): os.getpgid(0)
    fd, block = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT | os.O_DIRECT), mmap.mmap(-1, 65536)
    for _ in range(10): os.write(fd, block)
    os.fsync(fd)
    time.sleep(0.01)
    print(json.dumps({"tid": os.getpid(), "cpu": time.thread_time()}), flush=True)
    os._exit(0)
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("analyses")
    wanted = "sched_switch,sched_waking,sched_process_fork,syscalls:*,block_rq_issue,block_rq_complete"
    command = [*one_cpu(), *python(WORKLOAD), folder / "data"]
    environment = os.environ | {"PMUTRACE_HOME": str(folder)}
    done = record_every_switch(folder / "t", "-e", wanted, "--", *command, env=environment)
    return folder / "t/kernel/channel0", json.loads(done.stdout)


def tables(tool, folder):
    """Each table's rows, by its class."""
    found = {}
    for table in json.loads(run(f"lttng-{tool}-mi", folder).stdout)["results"]:
        name = table["class"] if isinstance(table["class"], str) else table["class"]["inherit"]
        found.setdefault(name, []).extend(table["data"])
    return found


def row_of(rows, tid):
    [row] = [row for row in rows if row[0].get("tid") == tid or row[0].get("pid") == tid]
    return row


@needs_analyses
def test_cputop_gives_the_workloads_cpu_time(tmp_path):
    arguments = ["-a", "-e", "sched_switch,sched_waking", "--", *python(WORKLOAD), tmp_path / "data"]
    done = record_every_switch(tmp_path / "t", *arguments, thread="workload")
    folder, workload = tmp_path / "t/kernel/channel0", json.loads(done.stdout)
    table = json.loads(run("lttng-cputop-mi", "--limit", "10000", folder).stdout)["results"][0]
    length = table["time-range"]["end"]["value"] - table["time-range"]["begin"]["value"]
    used = row_of(table["data"], workload["tid"])[3]["value"] * length
    # The workload's own clock leaves out interrupts and the time that a hypervisor took.
    assert used > 0.9 * workload["cpu"] * 1e9
    [ours] = [row for row in report(folder, "--by", "thread")["rows"] if row["tid"] == workload["tid"]]
    assert used == pytest.approx(ours["scheduling"]["running"], rel=0.1)


@needs_analyses
def test_schedstats_counts_the_workloads_wakeups(recorded):
    folder, workload = recorded
    wakings = [event for event in events(folder, "sched_waking") if event["tid"] == workload["tid"]]
    rows = json.loads(run("lttng-schedstats-mi", "--per-tid", folder).stdout)["results"][0]["data"]
    assert 25 <= row_of(rows, workload["tid"])[1]["value"] <= len(wakings)


@needs_analyses
def test_syscallstats_counts_the_workloads_calls(recorded):
    calls = {row[0]["name"]: row[1]["value"] for row in tables("syscallstats", recorded[0])["per-tid"]}
    assert (calls["getpgid"], calls["fsync"]) == (77, 1)


@needs_analyses
def test_iousagetop_gives_the_bytes_written_to_the_file(recorded):
    def is_data(row):
        return row[0].get("path", "").endswith("/data")

    found = tables("iousagetop", recorded[0])
    sizes = [row[1]["value"] for rows in found.values() for row in rows if is_data(row)]
    assert set(sizes) - {0} == {655_360}


def test_block_events_have_lttngs_flags_and_the_kernels_letters(recorded):
    folder, workload = recorded
    if not (issued := events(folder, "block_rq_issue")):
        pytest.skip("the temporary folder is on no block device")
    known = {"WS": 33, "W": 1, "R": 4, "RA": 12, "RM": 68, "RAM": 76, "WSM": 97, "FF": 1280, "WFS": 545}
    assert any(event["rwbs"] == "WS" for event in issued)
    for event in issued:
        assert event["rwbs_flags"] == known.get(event["rwbs"], event["rwbs_flags"])
        assert event.fields["tid"] == workload["tid"]


@pytest.mark.parametrize("test", ['rwbs == "WS"', "rwbs == 33", "rwbs_flags == 33"])
def test_a_filter_takes_flags_or_letters(recorded, tmp_path, test):
    if not events(recorded[0], "block_rq_issue"):
        pytest.skip("the temporary folder is on no block device")
    write = ["dd", "if=/dev/zero", f"of={tmp_path}/data", "bs=4k", "count=5", "oflag=direct"]
    pmutrace("record", "-o", tmp_path / "t", "-e", "block_rq_issue", "--filter", test, "--", *write)
    assert {event["rwbs"] for event in events(tmp_path / "t", "block_rq_issue")} == {"WS"}


@pytest.mark.parametrize(
    ("lttngs", "kernels", "ours"),
    [
        ("kvm_x86_entry", "kvm:kvm_entry", "kvm_entry"),
        ("kvm_x86_vcpu_match_mmio", "kvm:vcpu_match_mmio", "kvm_vcpu_match_mmio"),
        ("kvm_mmu_fast_page_fault", "kvmmmu:fast_page_fault", "kvmmmu_fast_page_fault"),
        (
            "compaction_migratepages",
            "compaction:mm_compaction_migratepages",
            "compaction_mm_compaction_migratepages",
        ),
        ("mm_vmscan_shrink_slab_end", "vmscan:mm_shrink_slab_end", "mm_vmscan_mm_shrink_slab_end"),
        ("net_if_rx_entry", "net:netif_rx_entry", "net_netif_rx_entry"),
        ("net_if_receive_skb_list_ex*", "net:netif_receive_skb_list_exit", "net_netif_receive_skb_list_exit"),
    ],
)
def test_lttngs_name_selects_a_tracepoint(lttngs, kernels, ours):
    expected = [ours] if tuple(kernels.split(":")) in tracefs.tracepoints() else []
    for name in (lttngs, kernels, ours):
        assert [source.name for source in Catalog().tracepoints(name)] == expected
