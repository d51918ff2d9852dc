import os
import re

import pytest

import pmutrace
from pmutrace.events import vendor
from pmutrace.events.attr import pack
from pmutrace.events.event import ATTR_FIELDS

import support

# perf record fills these in by itself.
DEFAULTED = ("sample_period", "sample_freq", "exclude_guest")
BEYOND_THE_CORPUS = [
    *("r1a//:hu", "4:0x16/name=n/:uk", "LLC-loads/period=1/:u", "cycles/period=1/:u", "cpu/event=1/:u"),
    *("cpu /event = 0x3c/ u", "cpu/name=a[0]/", "cpu/name='a b'/", "mem: 0x10", "mem:0x10/2:w:k", "mem:0X10"),
    *(
        "R1a",
        "r0x1a",
        "CPU/event=1/",
        "cpu/event=r1/",
        "cpu/inv=2/",
        "cycles/@a/",
        "cpu/tx-*/",
        "uncore_imc_0//",
    ),
    *("l1i-prefetch-miss", "L1-icache-write-miss", "node-access-write", "{cycles:ppp}:p", "cycles{cs}"),
    *(
        "{faults:h,cs}:kIe",
        "intel_pt/mtc_period=6,pt=0/k",
        "cpu/el-abort,r100000,cmask=7/Gh",
        "sched:*/name=x/",
    ),
]


def perfs_attr(spec, root, output):
    arguments = ["-B", "--no-bpf-event", "--synth=no", "-vv", "-o", output, "-e", spec, "true"]
    text = support.perf("record", *arguments, check=False, env=os.environ | {"SYSFS_PATH": str(root)}).stderr
    if "perf_event_attr:" not in text:
        assert "list of valid events" in text, text
        return None
    first = text.split("perf_event_attr:")[1].split("-----")[0]
    fields = {name: int(value, 0) for name, value in re.findall(r"^ +(\{.*\}|\w+) +(0x\w+|\d+)", first, re.M)}
    for pair in ("bp_addr", "config1"), ("bp_len", "config2"):
        fields[pair[fields.get("type") != 5]] = fields.get(f"{{ {', '.join(pair)} }}", 0)
    return {field: fields.get(field, 0) for field in ATTR_FIELDS if field not in DEFAULTED}


@pytest.mark.needs("perf", "root")
@pytest.mark.parametrize("spec", BEYOND_THE_CORPUS)
def test_agrees_with_the_installed_perf(spec, skylake, tmp_path):
    try:
        attr = pmutrace.resolve(spec, skylake)[0].attr()
        ours = {field: value for field, value in attr.items() if field not in DEFAULTED}
    except pmutrace.Error:
        ours = None
    assert ours == perfs_attr(spec, skylake, tmp_path / "perf.data")


@pytest.mark.needs("perf")
def test_the_local_cpuid_is_perfs():
    text = support.perf("stat", "-vv", "-e", "software/config=1/,nosuch", "true", check=False).stderr
    match = re.search(r"Using CPUID (\S+)", text)
    if not match:
        pytest.skip("perf names no CPU on this machine")
    assert vendor.cpu_keys(vendor.local_cpuid()) == vendor.cpu_keys(match[1])


@pytest.mark.needs("cc")
def test_pack_matches_the_kernels_header(skylake, tmp_path):
    fields = {"read_format": 15, "disabled": 1, "sigtrap": 1, "use_clockid": 1, "clockid": 1, "sig_data": 9}
    fields |= {"wakeup_watermark": 77, "watermark": 1, "sample_max_stack": 5, "context_switch": 1, "mmap2": 1}
    own = {
        "type": 5,
        "bp_addr": 4096,
        "bp_len": 2,
        "bp_type": 2,
        "sample_freq": 99,
        "freq": 1,
        "precise_ip": 2,
    }
    own |= {"exclude_user": 1, "exclude_hv": 1, "exclude_host": 1, "pinned": 1, "size": 136}
    settings = ", ".join(f".{name} = {value}" for name, value in (own | fields).items())
    (tmp_path / "attr.c").write_text(f"""
        #include <linux/perf_event.h>
        #include <stdio.h>
        static union {{ struct perf_event_attr attr; unsigned char bytes[256]; }} u = {{ {{ {settings} }} }};
        int main(void) {{ for (int i = 0; i < 136; i++) printf("%02x", u.bytes[i]); }}
    """)
    support.run("cc", tmp_path / "attr.c", "-o", tmp_path / "attr")
    (event,) = pmutrace.resolve("mem:4096/2:w/freq=99/kppGD", skylake)
    assert pack(event, **fields).hex() == support.run(tmp_path / "attr").stdout


@pytest.mark.needs("perf", "root")
def test_tracepoints_are_found_without_changing_the_mounts():
    source = """
        import pmutrace
        before = open("/proc/self/mounts").read()
        print(*{event.config for event in pmutrace.resolve("irq:softirq_entry,irq_softirq_entry")})
        assert open("/proc/self/mounts").read() == before
    """
    theirs = support.perf("stat", "-vv", "-e", "irq:softirq_entry", "true").stderr
    assert int(support.run(*support.python(source)).stdout) == int(
        re.search(r"config +(0x\w+)", theirs)[1], 16
    )
