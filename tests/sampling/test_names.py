"""An address gets its name from the file that was mapped there, or gets none."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from names.programs import build

from pmutrace.symbols import modules, stored
from pmutrace.symbols.demangling import demangle
from pmutrace.symbols.mappings import Mapping, Spaces
from pmutrace.symbols.resolver import Resolver

from support import pmutrace, run

pytestmark = pytest.mark.needs("cc", "nm")


def faults(trace, *arguments):
    """Record, and count the faults of each function that has many. Only the test's own code is included."""
    pmutrace("record", "-o", trace, "-e", "page-faults/period=1/u", *arguments)
    rows = json.loads(pmutrace("report", trace, "--json").stdout)["rows"]
    labels = stored.load(next(trace.glob("kernel/*"))).labels
    own = {name for each, name in labels.items() if str(each.module).startswith((str(trace.parent), "[jit]"))}
    return {row["name"]: row["calls"] for row in rows if row["calls"] >= 100 and row["name"] in own}


def test_libraries_that_take_turns_at_one_address_keep_their_own_names(tmp_path):
    a, b = (build(tmp_path / f"{n}.so", f"void {n}(void) {{ TOUCH(200); }}", "-shared") for n in "ab")
    source = """#include <dlfcn.h>
    int main(int n, char **v) {
        for (int i = 1; i < n; i += 2) {
            void *library = dlopen(v[i], RTLD_NOW);
            ((void (*)(void))dlsym(library, v[i + 1]))();
            dlclose(library);
        }
    }"""
    found = faults(tmp_path / "t", build(tmp_path / "host", source, "-ldl"), a, "a", b, "b", a, "a")
    assert found == pytest.approx({"a": 400, "b": 200}, abs=4)


@pytest.mark.parametrize("change", ["cp new app", "mv new app", "cp new app; sleep 0.3"])
def test_a_binary_that_is_replaced_never_gives_the_new_names(tmp_path, change):
    build(tmp_path / "app", "void old(void) { TOUCH(200); } int main() { old(); usleep(300000); }", "-w")
    build(tmp_path / "new", "void new(void) { TOUCH(200); } int main() { new(); usleep(300000); }", "-w")
    found = faults(tmp_path / "t", "--", "sh", "-c", f"cd {tmp_path}; ./app; {change}")
    assert {"old", "[app]"} & set(found)
    assert "new" not in found


def test_a_deleted_binary_that_still_runs_is_named(tmp_path):
    source = '#include <unistd.h>\nvoid spin(void) { for (;;); } int main() { write(1, "\\n", 1); spin(); }'
    with subprocess.Popen([build(tmp_path / "a", source)], stdout=subprocess.PIPE) as busy:
        try:
            busy.stdout.readline()
            (tmp_path / "a").unlink()
            pmutrace("record", "-o", tmp_path / "t", "-e", "cpu-clock:u", "-p", busy.pid, "sleep", "0.5")
        finally:
            busy.kill()
    assert json.loads(pmutrace("report", tmp_path / "t", "--json").stdout)["rows"][0]["name"] == "spin"


def test_two_static_functions_of_one_name_have_a_row_each(tmp_path):
    other = build(tmp_path / "b.o", "static void work(void) { TOUCH(300); } void b(void) { work(); }", "-c")
    source = "static void work(void) { TOUCH(200); } void b(void); int main() { work(); b(); }"
    found = faults(tmp_path / "t", build(tmp_path / "a", source, other))
    assert found == pytest.approx({"work (a.c)": 200, "work (b.c)": 300}, abs=2)


@pytest.mark.needs("c++")
def test_cpp_names_are_demangled_and_overloads_told_apart(tmp_path):
    source = """namespace shop {
        void total(int) { TOUCH(200); } void add(int) { TOUCH(300); } void add(char) { TOUCH(400); }
    }
    int main() { shop::total(1); shop::add(1); shop::add('a'); }"""
    found = faults(tmp_path / "t", build(tmp_path / "a", source, compiler="c++", suffix=".cc"))
    assert found == pytest.approx({"shop::total": 200, "shop::add(int)": 300, "shop::add(char)": 400}, abs=2)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the generated code is x86-64's")
def test_generated_code_is_named_by_its_map(tmp_path):
    source = r"""#include <stdio.h>
    #include <string.h>
    #include <unistd.h>
    int main() {
        char name[64], *code = mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        char *data = mmap(0, 4096 * 200, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        memcpy(code, "\xc6\x07\x01\xc3", 4); /* movb $1, (%rdi); ret */
        sprintf(name, "/tmp/perf-%d.map", getpid());
        fprintf(fopen(name, "w"), "%lx 4 py::hot loop\n", (long)code);
        for (int i = 0; i < 200; i++) ((void (*)(char *))code)(data + 4096 * i);
    }"""
    assert faults(tmp_path / "t", build(tmp_path / "a", source)) == {"py::hot loop": 200}
    Path(f"/tmp/perf-{max(stored.load(next(tmp_path.glob('t/kernel/*'))).places)[0]}.map").unlink()


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("main", "main"),
        ("_Znot", "_Znot"),
        ("_ZNK4shop4Cart5totalEv", "shop::Cart::total"),
        ("_ZN4shop5totalEi.constprop.0", "shop::total.constprop.0"),
        ("_Z3maxIiET_S0_S0_", "max<int>"),
        ("_ZN12_GLOBAL__N_14workEv", "(anonymous namespace)::work"),
        ("_ZltRK1AS1_", "operator<"),
        ("_ZlsIiEv1AT_", "operator<< <int>"),
        ("_Znwm", "operator new"),
        ("_ZN1AcvPKcEv", "A::operator char const*"),
        ("_ZZ4mainENKUliE_clEi", "main::{lambda(int)#1}::operator()"),
        ("_ZZNK1A1fEvENKUlvE_clEv", "A::f() const::{lambda()#1}::operator()"),
        ("_Z4nameB5cxx11v", "name"),
        ("_ZThn8_N1B1fEv", "non-virtual thunk to B::f"),
        ("_ZN4core3ptr13drop_in_place17h0123456789abcdefE.llvm.1", "core::ptr::drop_in_place"),
        ("_ZN27_$LT$a..B$u20$as$u20$cD$GT$3run17h0123456789abcdefE", "<a::B as cD>::run"),
    ],
)
def test_demangling(symbol, name):
    assert demangle(symbol) == name


def test_a_finished_recording_finds_files_by_build_id_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("PERF_BUILDID_DIR", str(tmp_path / "cache"))
    app = build(tmp_path / "app", "void old(void) {}", "-shared", "-Wl,--build-id=0x" + "ab" * 16)
    address = int(re.search(r"(\w+) T old", run("nm", app).stdout)[1], 16)

    def name():
        spaces = Spaces()
        spaces.map(7, 0, Mapping(0, 1 << 20, 0, str(app), build_id="ab" * 16 + "00" * 4))
        return Resolver(spaces, modules.Modules()).frame(7, address, 1).name

    assert name() == "old"
    app.rename(tmp_path / "kept")
    build(app, "void new(void) {}", "-shared", "-Wl,--build-id")
    assert name() == "[app]"
    (entry := tmp_path / "cache/.build-id/ab" / ("ab" * 15 + "00" * 4)).mkdir(parents=True)
    (tmp_path / "kept").rename(entry / "elf")
    assert name() == "old"


def test_stored_symbols_of_version_2_open_and_are_written_alike(tmp_path):
    sample = Path(__file__).with_name("symbols-version-2.json").read_text()
    (tmp_path / ".symbols.json").write_text(sample)
    symbols = stored.load(tmp_path)
    assert [symbols.name(7, 4198400, time) for time in (999, 1000)] == ["work (a.c)", "shop::total"]
    assert symbols.frame(7, 2**64 - 4096).kind == "kernel"
    stored.store(tmp_path, symbols)
    assert stored.load(tmp_path).places == symbols.places
