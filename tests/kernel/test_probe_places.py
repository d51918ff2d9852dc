"""The ways to name a probe, its arguments, and the file that it goes on."""

import os
import re
import subprocess

import pytest
from kernel.driving import DUMP, channel, compiled, events, record

from pmutrace import Error
from pmutrace.kernel import selection, spelling
from pmutrace.kernel.selection import ProbeTargets

from support import pmutrace, run

pytestmark = pytest.mark.needs("bpf", "cc", "c++", "nm", "objdump")

SHOP = """
    #include <unistd.h>
    struct Item { long id; const char *name; };
    namespace shop {
        __attribute__((noipa)) int add(int a, char b) { return a + b; }
        __attribute__((noipa)) int add(long a) { return a; }
        __attribute__((noipa)) int sell(const char *who, Item *item, short n) { return -20; }
    }
    extern "C" __attribute__((noipa)) long plain(long a) { return a * 1234567; }
    int main() {
        char who[] = "ann", name[] = "tea";
        Item item = {7, name};
        shop::add(1, 2), shop::add(3L), shop::sell(who, &item, -3), plain(1);
        close(54321);
    }
"""


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    source = tmp_path_factory.mktemp("shop") / "shop.cc"
    source.write_text(SHOP)
    run("c++", "-O1", "-o", source.with_suffix(""), source)
    return source.with_suffix("")


def select(spec, targets=ProbeTargets()):  # noqa: B008
    warnings = []
    return [choice.source for choice in selection.select(channel(spec), warnings, targets)], warnings


def names(spec):
    return sorted(source.name for source in select(spec)[0])


def test_a_function_is_found_by_its_demangled_name_or_a_glob(shop):
    assert names(f"{shop}:shop::add") == ["shop::add"] * 2
    assert names(f"{shop}:shop::add(int, char),{shop}:plain") == ["plain", "shop::add(int, char)"]
    assert names(f"{shop}:shop::*%return") == ["shop::add__return"] * 2 + ["shop::sell__return"]
    assert "_start__return" not in names(f"{shop}:*%return")


def test_an_offset_and_an_address_are_one_place(shop):
    listing = run("objdump", "-d", "--no-show-raw-insn", "--disassemble=plain", shop).stdout
    first, second = (int(each, 16) for each in re.findall(r"(?m)^ +(\w+):\t", listing)[:2])
    [entry], [by_offset], [by_address] = (
        select(f"{shop}:{place}")[0] for place in ("plain", f"plain+{second - first}", hex(second))
    )
    assert by_offset.hook == by_address.hook == entry.hook._replace(offset=entry.hook.offset + second - first)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("plain+1", "inside an instruction"),
        ("plain+0x1000", "past the end"),
        ("plain+4%return", "would break the program"),
        ("_start%return", "would break the program"),
        ("0x1", "no code at"),
        ("nothing*", "no function"),
        ("shop::sel", "did you mean 'shop::sell'"),
        ("plain $arg1:float", "unknown type"),
        ("plain n=count", "cannot read 'count'"),
        ("plain%return $arg1", "entry probe"),
        ("plain a=$arg1 a=$arg2", "two fields called 'a'"),
    ],
)
def test_a_bad_probe_gets_its_cause(shop, text, message):
    with pytest.raises(Error, match=message):
        select(f"{shop}:{text}")


def test_arguments_and_results_have_the_types_that_are_given(shop, tmp_path):
    entry = "who=$arg1:string id=+0($arg2):u64 name=+0(+8($arg2)):string $arg3:s16 bad=$arg3:string"
    entry += " lost=+0($arg3):u8"
    specs = f"{shop}:shop::sell {entry},{shop}:shop::sell%return $retval:s32"
    pmutrace("record", "-o", tmp_path, "-e", specs, "-e", "libc:close", shop)
    [sold] = events(tmp_path, "shop::sell")
    assert [sold[key] for key in ("id", "arg3", "bad")] == [7, -3, "(fault)"]
    assert (sold["id_fault"], sold["lost_fault"]) == (0, 1)
    assert (sold["who"], sold["name"]) == ("ann", "tea")
    assert [event["ret"] for event in events(tmp_path, "shop::sell__return")] == [-20]
    assert 54321 in [event["arg1"] for event in events(tmp_path, "close")]


def test_a_compilers_copy_of_a_function_is_probed_with_it(tmp_path):
    source = """
        __attribute__((noipa)) long scale(long a) { return a; }
        __attribute__((noipa)) static long copy(void) __asm__("scale.constprop.0");
        static long copy(void) { return 0; }
        int main(void) { for (int i = 0; i < 10; i++) copy(); return scale(0); }"""
    program = compiled(tmp_path, source)
    recorded = record(tmp_path / "t", [program], channel(f"{program}:scale"))
    assert [event.name for event in events(tmp_path / "t") if event.name != DUMP] == ["scale"] * 11
    assert "scale.constprop.0" in recorded.warnings[0]


def test_a_return_probe_in_a_file_that_switches_stacks_warns(tmp_path, shop):
    source = "#include <ucontext.h>\nucontext_t a; int main(void) { return swapcontext(&a, &a); }"
    program = compiled(tmp_path, source)
    assert "switches stacks (swapcontext)" in select(f"{program}:main%return")[1][0]
    assert select(f"{program}:main")[1] == select("libc:malloc%return")[1] == []


@pytest.fixture
def linked(tmp_path):
    """A program that uses own/libshop.so, which has a copy beside the program."""
    (tmp_path / "own").mkdir()
    library = compiled(tmp_path, "int sell(void) { return 0; }", "-shared").rename(
        tmp_path / "own/libshop.so"
    )
    (tmp_path / "libshop.so").write_bytes(library.read_bytes())
    source = 'int main(void) { char c; write(1, "\\n", 1); read(0, &c, 1); return sell(); }'
    flags = ["-w", "-std=gnu89", "-Wl,--no-as-needed", f"-L{library.parent}", "-lshop"]
    return compiled(tmp_path, source, *flags, f"-Wl,-rpath,{library.parent}")


def test_a_probe_goes_on_the_library_that_the_command_loads(linked, tmp_path, shop, monkeypatch):
    monkeypatch.delenv("LD_PRELOAD", raising=False)
    targets = ProbeTargets(program=str(linked))
    [source], warnings = select("libshop:sell", targets)
    assert (source.hook.place, warnings) == (str(tmp_path / "own/libshop.so"), [])
    assert f"which uses {tmp_path}/own/libshop.so" in select(f"{tmp_path}/libshop.so:sell", targets)[1][0]
    assert "cannot be hit" in select(f"{shop}:plain", targets)[1][0]


def test_a_probe_goes_on_the_replaced_library_that_a_process_still_maps(linked, tmp_path, shop):
    library = tmp_path / "own/libshop.so"
    with subprocess.Popen([linked], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        inode = library.stat().st_ino
        (tmp_path / "libshop.so").rename(library)
        for spec in ("libshop:sell", f"{library}:sell"):
            assert os.stat(select(spec, ProbeTargets((process.pid,)))[0][0].hook.place).st_ino == inode
        assert "has not mapped" in select(f"{shop}:plain", ProbeTargets((process.pid,)))[1][0]


def test_commas_in_a_cpp_name_do_not_separate_events():
    specs = ["./a:f<int, char>(int, int)", "./a:operator<", "libc:free", "libata:ata_qc_issue"]
    assert spelling.split(",".join(specs)) == specs
    assert list(map(spelling.is_probe, specs)) == [True, True, True, False]
