import gzip
import json
import sys
from pathlib import Path

import pytest

import pmutrace
from pmutrace.events import vendor

import support

TABLES = Path(vendor.__file__).with_name("tables")
NEW_EVENT = {
    "EventName": "FUTURE.EVENT",
    "EventCode": "0x2A,0x2B",
    "UMask": "0x01",
    "CounterMask": "2",
    "MSRIndex": "0x1a6,0x1a7",
    "MSRValue": "0x10001",
    "SampleAfterValue": "100003",
    "BriefDescription": "Counts\twhat is\nyet to come",
}


def explain(*arguments):
    return json.loads(support.pmutrace("explain", "--json", *arguments).stdout)["events"]


@pytest.fixture
def pmu_events(tmp_path):
    """A small folder in the layout of perf's pmu-events."""
    files = {
        "x86/mapfile.csv": "Family-model,Version,Filename\r\nGenuineIntel-6-F[[:xdigit:]],v1,future,core\r\n",
        "x86/future/cache.json": "\ufeff" + json.dumps([NEW_EVENT, {"MetricName": "ipc"}]),
        "x86/future/metricgroups.json": json.dumps({"Backend": "a group"}),
        "arm64/mapfile.csv": "# comment\n0x00000000410fdff0,v1,arm/next,core\n",
        "arm64/common.json": json.dumps([{"EventName": "OP_SPEC", "EventCode": "0x3B"}]),
        "arm64/arm/next/spec.json": json.dumps([{"ArchStdEvent": "OP_SPEC", "BriefDescription": "Guesses"}]),
    }
    for name, content in files.items():
        path = tmp_path / "pmu-events/arch" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8")
    return tmp_path / "pmu-events"


@pytest.mark.parametrize(
    ("machine", "cpuid", "name", "expected"),
    [
        ("arm64", "0x00000000413fd0c1", "l1d_cache_refill_rd", [(8, 0x42)]),
        ("amd-zen3", "AuthenticAMD-26-2-1", "ex_ret_instr", [(4, 0xC0)]),
        ("intel-skylake", " genuineintel-6-5e ", "MEM_LOAD_RETIRED.L3_MISS", [(4, 0x20D1)]),
        ("intel-hybrid", "GenuineIntel-6-97-2", "longest_lat_cache.miss", [(8, 0x412E), (4, 0x412E)]),
        ("intel-hybrid", "GenuineIntel-6-97-2", "mem_load_retired.l3_miss", [(4, 0x20D1)]),
    ],
)
def test_built_in_tables(machine, cpuid, name, expected, machines):
    assert [(e.type, e.config) for e in pmutrace.resolve(name, machines[machine], cpuid)] == expected


def test_the_stepping_tells_skylake_server_from_cascade_lake():
    only_later = "ocr.all_data_rd.any_response"
    assert vendor.load("GenuineIntel-6-55-7").find(only_later)
    assert not vendor.load("GenuineIntel-6-55-4").find(only_later)


def test_an_unknown_cpu_loses_only_the_vendor_names(skylake):
    assert len(pmutrace.resolve("cycles,tx-start,r1a8", skylake, "GenuineIntel-99-1-1")) == 3
    with pytest.raises(pmutrace.Error, match="no table of vendor names knows the CPU 'GenuineIntel-99-1-1'"):
        pmutrace.resolve("inst_retired.any", skylake, "GenuineIntel-99-1-1")
    with pytest.raises(pmutrace.Error, match="need a cpuid"):
        pmutrace.resolve("inst_retired.any", skylake)


def test_a_tables_period_is_only_a_default(skylake):
    (event,) = pmutrace.resolve("inst_retired.any", skylake, "GenuineIntel-6-5E-3")
    assert (event.sample_period, event.default_period) == (0, 2_000_003)


def test_each_table_is_indexed_versioned_and_without_descriptions():
    version, *index = (TABLES / "index.tsv").read_text().splitlines()
    assert version == vendor.FORMAT
    assert {line.split("\t")[1] + ".tsv.gz" for line in index} == {
        path.name.replace(".metrics", "") for path in TABLES.glob("*.gz")
    }
    for path in set(TABLES.glob("*.gz")) - set(TABLES.glob("*.metrics.*")):
        text = gzip.decompress(path.read_bytes()).decode()
        rows = vendor.Table(text).rows()
        assert text.startswith(vendor.FORMAT + "\n") and rows
        assert not any(row.description for row in rows)


def test_generic_names_load_no_table_and_nothing_heavy():
    source = """
        import sys, pmutrace
        before = set(sys.modules)
        pmutrace.resolve("cycles:u,page-faults,LLC-loads,r1a8")
        print(*set(sys.modules) - before)
    """
    loaded = set(support.run(*support.python(source)).stdout.split())
    assert "pmutrace.events.resolver" in loaded
    assert not loaded & {"pmutrace.events.vendor", "pmutrace.events.pmus", "zlib", "re", "typing", "json"}


@pytest.mark.parametrize("below", ["", "arch", "arch/x86", "arch/x86/future"])
def test_event_tables_option_takes_any_level_of_perfs_folder(below, pmu_events, skylake):
    where = ["--sysfs", skylake, "--cpuid", "GenuineIntel-6-F3-1", "--event-tables", pmu_events / below]
    (event,) = explain("future.event", *where)
    assert (event["config"], event["config1"]) == (0x200012A, 0x10001)
    assert event["description"] == "Counts what is yet to come"


def test_event_tables_follow_arms_standard_events(pmu_events, machines):
    where = ["--sysfs", machines["arm64"], "--cpuid", "0x411fdff2", "--event-tables", pmu_events]
    assert [(event["config"], event["description"]) for event in explain("op_spec", *where)] == [
        (0x3B, "Guesses")
    ]


@pytest.mark.parametrize("content", ["[{", "7", '[{"EventName": "x", "UMask": "many"}]'])
def test_a_bad_json_file_is_named(content, tmp_path, skylake):
    (tmp_path / "bad.json").write_text(content)
    assert (
        "bad.json"
        in support.pmutrace("explain", "x", "--sysfs", skylake, "--event-tables", tmp_path, check=1).stderr
    )


def test_a_folder_without_tables_is_refused(tmp_path):
    assert "no event tables" in support.pmutrace("explain", "cs", "--event-tables", tmp_path, check=1).stderr


def test_the_script_writes_the_stored_format(pmu_events, tmp_path):
    script = Path(__file__).parents[2] / "scripts/make_event_tables.py"
    support.run(sys.executable, script, pmu_events, "-o", tmp_path)
    assert "\ngenuineintel-6-f3\tfuture\n" in (tmp_path / "index.tsv").read_text()
    assert gzip.decompress((tmp_path / "future.tsv.gz").read_bytes()).decode() == (
        "# pmutrace event table 1\n"
        "future.event\t\tevent=0x2a,umask=0x1,cmask=0x2,period=0x186a3,offcore_rsp=0x10001\n"
    )
