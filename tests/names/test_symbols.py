"""Code gets its name, its line and its inlined callers from the files that it was built with."""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from names.programs import FAULTS, build, record, rows, totals

from pmutrace.symbols import debug_files, modules, stored, symtab
from pmutrace.symbols.demangling import demangle
from pmutrace.symbols.frame import KERNEL, PYTHON, Frame, labels
from pmutrace.symbols.mappings import Mapping, Spaces
from pmutrace.symbols.resolver import Resolver

from support import PMUTRACE, pmutrace, run, view

pytestmark = pytest.mark.needs("cc", "nm", "objcopy", "objdump")

SHOP = """namespace shop {
static inline __attribute__((always_inline)) void fill() {
    TOUCH(300);
}
__attribute__((noinline)) int total(int n) {
    TOUCH(200);
    fill();
    return n;
}
}
int main(int n, char **) {
    n = shop::total(n);
    return n == 7;
}"""


def resolver_of(path):
    """A resolver in which process 7 has the file at the addresses that the linker gave."""
    spaces, status = Spaces(), os.stat(path)
    spaces.map(7, 0, Mapping(0, 1 << 32, 0, str(path), status.st_ino, is_linked=True))
    return Resolver(spaces, modules.Modules(status.st_ctime_ns))


def address_of(path, name):
    return int(re.search(rf"(\w+) [tT] {name}\n", run("nm", path).stdout)[1], 16)


@pytest.mark.needs("c++")
def test_optimized_cpp_has_whole_stacks_with_lines_and_inlined_callers_after_its_file_is_gone(tmp_path):
    app = build(tmp_path / "shop", SHOP, "-O2", "-g", compiler="c++", suffix=".cc")
    trace = record(tmp_path / "t", "--call-graph", "dwarf", "-m", "16M", app)
    app.unlink()
    stacks = [event["stack"] for event in view(trace) if event["stack"][0]["name"] == "fill"]
    assert len(stacks) == pytest.approx(300, abs=2)
    source = f"{app}.cc"
    assert [(f["name"], f["file"], f["line"], f["module"]) for f in stacks[-1][:3]] == [
        ("fill", source, 3, str(app)),
        ("shop::total", source, 7, str(app)),
        ("main", source, 12, str(app)),
    ]
    assert stacks[-1][-1]["name"].startswith("_start")
    by_line = totals(trace, "--by", "line")
    wanted = {3: 300, 6: 200, 7: 300, 12: 500}
    assert {line: by_line[f"{source}:{line}"] for line in wanted} == pytest.approx(wanted, abs=3)
    function = rows(trace)["shop::total"]
    assert (function["file"], function["line"], function["self"][FAULTS]) == (
        source,
        5,
        pytest.approx(200, abs=2),
    )


def test_without_the_extra_functions_still_have_names(tmp_path, monkeypatch):
    app = build(tmp_path / "a", "int main() {}", "-g")
    assert resolver_of(app).frame(7, address_of(app, "main"), 1).line == 1
    monkeypatch.setitem(sys.modules, "drgn", None)
    found = resolver_of(app).frame(7, address_of(app, "main"), 1)
    assert (found.name, found.line) == ("main", None)


@pytest.mark.parametrize("way", ["build id", "link", "link with no build id", "packed"])
def test_a_stripped_file_is_named_by_its_own_debug_file_and_by_no_other(tmp_path, monkeypatch, way):
    monkeypatch.setattr(debug_files, "FOLDER", str(tmp_path / "debug"))
    flag = "-Wl,--build-id=" + ("none" if "no build id" in way else "0xabcd1234")
    app = build(tmp_path / "a", "static void right(void) {}\nint main() { right(); }", "-g", flag)
    other = build(tmp_path / "b", "static void wrong(void) {}\nint main() { wrong(); }", "-g")
    address = address_of(app, "right")
    debug = Path(debug_files.by_build_id("abcd1234")) if way == "build id" else tmp_path / ".debug/a.dbg"
    debug.parent.mkdir(parents=True)
    run("objcopy", "--only-keep-debug", app, debug)
    run("objcopy", "--strip-all", *[f"--add-gnu-debuglink={debug}"] * way.startswith("link"), app)
    if way == "packed":
        run("xz", debug)
        run("objcopy", "--add-section", f".gnu_debugdata={debug}.xz", app)
    found = resolver_of(app).frame(7, address, 1)
    assert (found.name, found.line) == ("right", None if way == "packed" else 1)
    if way != "packed":
        run("objcopy", "--only-keep-debug", other, debug)
        assert resolver_of(app).frame(7, address, 1).name == "[a]"


@pytest.mark.parametrize(
    ("prefix", "flags"),
    [("", []), ("", ["-fcf-protection", "-Wl,-z,ibtplt,-z,now"]), ("aarch64-linux-gnu-", [])],
)
@pytest.mark.needs("aarch64-linux-gnu-gcc", "/lib64/ld-linux-x86-64.so.2")
def test_stubs_have_the_names_that_objdump_gives(tmp_path, prefix, flags):
    source = "int main() { TOUCH(1); return getpid(); }"
    app = build(tmp_path / "a", source, *flags, compiler=f"{prefix}gcc")
    listed = re.findall(r"(?m)^(\w+) <(\w+@plt)>:", run(f"{prefix}objdump", "-d", app).stdout)
    resolver = resolver_of(app)
    assert len(listed) >= 3
    assert [(at, resolver.frame(7, int(at, 16) + 4, 1).name) for at, _ in listed] == listed


@pytest.mark.needs("/lib64/ld-linux-x86-64.so.2")
@pytest.mark.parametrize("bits", ["-m64", "-m32"])
def test_assembly_with_bare_labels_is_named_up_to_the_next_function(tmp_path, bits):
    text = "bare: nop; nop\n.type sized, @function\nsized: nop\n.size sized, 1\nnop\n"
    (tmp_path / "a.s").write_text(text)
    run("cc", bits, "-nostdlib", "-shared", "-o", app := tmp_path / "a", tmp_path / "a.s")
    resolver, start = resolver_of(app), address_of(app, "bare")
    assert [resolver.frame(7, start + n, 1).name for n in range(4)] == ["bare", "bare", "sized", "[a]"]


def test_a_call_that_ends_a_function_is_not_given_to_the_next_one(tmp_path):
    source = """__attribute__((noreturn, noinline)) void end(void) { TOUCH(100); _exit(0); }
    __attribute__((noinline)) void last(void) { end(); }
    void next(void) {}
    int main() { last(); }"""
    app = build(tmp_path / "a", source, "-O1", "-fno-toplevel-reorder", "-falign-functions=1")
    found = totals(record(tmp_path / "t", "--call-graph", "dwarf", "-m", "16M", app))
    assert found["last"] >= 100 and "next" not in found


def test_a_damaged_file_has_no_names_and_raises_nothing(tmp_path):
    app = build(tmp_path / "a", "int main() { return getpid(); }", "-g")
    whole, address, names = app.read_bytes(), address_of(app, "main"), set()
    for at in [*range(16, 200, 8), *range(len(whole) - 2400, len(whole), 56)]:
        app.write_bytes(whole[:at] + b"\xff" * 4 + whole[at + 4 :])
        resolver = resolver_of(app)
        names.add(resolver.frame(7, address, 1).name)
        resolver.frame(7, 0x1030, 1)
        resolver.close()
    assert names >= {"main", "[a]"}


@pytest.mark.needs("root", "unshare", "/lib64/ld-linux-x86-64.so.2")
def test_a_container_is_named_by_its_own_files_and_map_after_it_has_gone(tmp_path):
    source = r"""#include <stdio.h>
    #include <string.h>
    static void inside(void) { TOUCH(200); }
    int main() {
        char name[64], *code = mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        char *data = mmap(0, 4096 * 300, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        memcpy(code, "\xc6\x07\x01\xc3", 4); /* movb $1, (%rdi); ret */
        sprintf(name, "/tmp/perf-%d.map", getpid());
        dprintf(creat(name, 0600), "%lx 4 compiled\n", (long)code);
        inside();
        for (int i = 0; i < 300; i++) ((void (*)(char *))code)(data + 4096 * i);
        write(1, "\n", 1);
        read(0, name, 1);
    }"""
    app = build(tmp_path / "a", source, "-w")
    run("objcopy", "--only-keep-debug", app, tmp_path / "a.dbg")
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={tmp_path}/a.dbg", app)
    script = f"cd {tmp_path}; mount -t tmpfs none /tmp; cp a a.dbg /tmp; rm a a.dbg; exec /tmp/a"
    command = [*PMUTRACE, "record", "-o", tmp_path / "t", "-e", FAULTS, "unshare", "-mpf", "sh", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as recorder:
        recorder.stdout.readline()
        deadline = time.monotonic() + 60
        while "/tmp/perf-1.map" not in run("ls", "-l", f"/proc/{recorder.pid}/fd", check=False).stdout:
            assert time.monotonic() < deadline
            time.sleep(0.02)
    found = totals(tmp_path / "t")
    assert (found["inside"], found["compiled"]) == pytest.approx((200, 300), abs=3)


@pytest.mark.needs("c++filt")
@pytest.mark.parametrize(
    "symbol",
    [
        "_RNvCs1234_7mycrate3foo",
        "_RNvXs_Cs1234_1aNtB4_1BNtB4_1T3run",
        "_RINvNtCs1234_4core3ptr13drop_in_placeTlhEEB4_",
        "_RNCNvCs1234_3app4main0B3_",
        "_ZN3app4main28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE",
        "_ZN4core3ptr29drop_in_place$LT$$LP$$RP$$GT$17h0123456789abcdefE",
    ],
)
def test_rust_names_are_those_of_binutils_without_hashes(symbol):
    wanted = re.sub(r"\[[0-9a-f]+\]|::h[0-9a-f]{16}$", "", run("c++filt", symbol).stdout.strip())
    assert demangle(symbol) == demangle(symbol + ".llvm.123") == wanted != symbol


@pytest.mark.parametrize("symbol", ["_Read", "_RNv", "_ZN17h0123456789abcdefE0", "malloc@plt"])
def test_what_only_looks_mangled_is_kept(symbol):
    assert demangle(symbol) == symbol


def test_the_kernels_table_gives_modules_and_is_empty_when_hidden(tmp_path):
    lines = ["ffffffffc0000000 t ext4_read\t[ext4]", "ffffffffc0000100 d data\t[ext4]"]
    lines += ["ffffffff81000000 T _text", "ffffffff81000000 T startup", "ffffffff81000040 T next"]
    (tmp_path / "all").write_text("\n".join(lines))
    table = symtab.Kallsyms(tmp_path / "all")
    assert [table.find(0xFFFFFFFF81000000 + n).name for n in (0, 0x3F, 0x40)] == [
        "startup",
        "startup",
        "next",
    ]
    assert table.find(0xFFFFFFFFC0000010)[2:4] == ("ext4_read", "[ext4]")
    assert (table.find(5), table.find(0xFFFFFFFFC0000101), table.start_of("_text")) == (
        None,
        None,
        0xFFFFFFFF81000000,
    )
    (tmp_path / "hidden").write_text("0000000000000000 T _text\n0000000000000000 T next\n")
    assert table and not symtab.Kallsyms(tmp_path / "hidden")


def test_functions_that_share_a_name_are_told_apart_and_their_lines_are_not():
    one = [Frame("run", PYTHON, None, "a.py", line, first_line=3) for line in (4, 5)]
    other = Frame("run", PYTHON, None, "a.py", 9, first_line=8)
    main = Frame("main", PYTHON, None, "a.py", 2, first_line=1)
    native = Frame("main", module="/bin/python3", start=16)
    inlined = Frame("main", module="/bin/python3", inlined_in=Frame("read", KERNEL, "[kernel]"))
    found = labels([*one, other, main, native, inlined])
    assert [found[each] for each in (*one, other, main, native, inlined.inlined_in)] == [
        *("run (a.py:3)", "run (a.py:3)", "run (a.py:8)", "main", "main (python3)", "read")
    ]


def test_stored_lines_and_inlined_callers_open_and_are_written_alike(tmp_path):
    shutil.copy(Path(__file__).with_name("symbols-version-2.json"), tmp_path / ".symbols.json")
    symbols = stored.load(tmp_path)
    assert [(each.name, each.line) for each in symbols.frame(7, 4097).chain()] == [("fill", 3), ("total", 7)]
    assert symbols.find(7, 4097, 0, is_return=True)[0].line == 6
    stored.store(tmp_path, symbols)
    assert (stored.load(tmp_path).places, stored.load(tmp_path).labels) == (symbols.places, symbols.labels)


@pytest.mark.parametrize(
    "entry", ['{"name":9}', '{"like":0}', '{"name":"a","line":"1"}', '{"name":"a","file":[]}']
)
def test_damaged_symbols_count_as_damage(tmp_path, entry):
    trace = record(tmp_path / "t", "true")
    next(trace.glob("kernel/*/.symbols.json")).write_text(f'{{"version":2,"frames":[{entry}]}}')
    assert "the frames have no names" in pmutrace("report", trace, check=4).stderr
