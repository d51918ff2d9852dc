"""record --calls on programs that were built with -finstrument-functions."""

import json
import os
import signal

import pytest

import pmutrace as library
from pmutrace.cli import summary
from pmutrace.session import short_names
from pmutrace.symbols.frame import Frame

from support import PMUTRACE, babeltrace, pmutrace, run, unprivileged

pytestmark = pytest.mark.needs("cc", "c++")

FAULTS = "perf_thread_page_faults"
SHOP = """
    #include <pthread.h>
    #include <sys/mman.h>
    namespace shop {
        void touch(long pages) {
            char *p = (char *)mmap(0, 4096 * pages, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            madvise(p, 4096 * pages, MADV_NOHUGEPAGE);
            for (long i = 0; i < pages; i++) p[4096 * i] = 1;
        }
        void fail(int depth) { if (depth) fail(depth - 1); throw 1; }
        void add(int) {}
        void add(char) {}
        void *work(void *) { touch(300); return 0; }
        void sell() { try { fail(1); } catch (int) { add(1); } add('a'); }
    }
    int main() {
        pthread_t thread;
        pthread_create(&thread, 0, shop::work, 0);
        pthread_join(thread, 0);
        shop::sell();
        shop::touch(1000);
    }
"""
SOLD = "shop::sell{shop::fail{shop::fail{}}shop::add(int){}shop::add(char){}}"


def build(path, source, *flags, compiler="cc"):
    file = path.with_suffix(".c" if compiler == "cc" else ".cc")
    file.write_text(source)
    run(compiler, "-w", "-finstrument-functions", "-o", path, file, *flags)
    return path


def calls(trace):
    """Each thread's calls, nested in braces."""
    threads = {}
    for event in library.open_trace(str(trace)):
        text = event["function"] + "{" if event.name == "native:call" else "}"
        threads[event["tid"]] = threads.get(event["tid"], "") + text
    return list(threads.values())


def record(tmp_path, *arguments, **options):
    pmutrace("record", "-o", tmp_path / "t", "--calls", *arguments, **options)
    return calls(tmp_path / "t")


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return build(tmp_path_factory.mktemp("calls") / "shop", SHOP, "-O2", "-pthread", compiler="c++")


@pytest.mark.needs("babeltrace2")
def test_calls_have_demangled_names_and_their_own_counts(shop, user_path):
    program = user_path / "shop"
    run("cp", shop, program)
    trace = user_path / "t"
    run(
        *unprivileged(), *PMUTRACE, "record", "-o", trace, "--calls", "-t", "perf:thread:page-faults", program
    )
    assert calls(trace) == ["main{" + SOLD + "shop::touch{}}", "shop::work{shop::touch{}}"]
    assert len(babeltrace(trace)) == 18
    rows = {row["name"]: row for row in json.loads(pmutrace("report", trace, "--json").stdout)["rows"]}
    assert rows["shop::touch"]["self"][FAULTS] == pytest.approx(1300, abs=5)
    assert rows["shop::work"]["total"][FAULTS] == pytest.approx(300, abs=5)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--max-depth", "2"], ["main{shop::sell{}shop::touch{}}", "shop::work{shop::touch{}}"]),
        (["--exclude", "shop::*"], ["main{}"]),
        (
            ["--include", "shop::[af]*", "--exclude", "*(char)", "--max-depth", "1"],
            ["shop::fail{}shop::add(int){}"],
        ),
    ],
)
def test_globs_and_depth_choose_among_calls(shop, tmp_path, options, expected):
    assert record(tmp_path, *options, shop) == expected


@pytest.mark.parametrize("flags", [["-O0"], ["-O2", "-D_FORTIFY_SOURCE=2"]], ids=["plain", "inlined"])
def test_longjmp_signals_and_exit_leave_the_calls_balanced(tmp_path, flags):
    source = """
        #include <setjmp.h>
        #include <signal.h>
        #include <stdlib.h>
        sigjmp_buf back;
        static void jump(void) { siglongjmp(back, 1); }
        __attribute__((noinline)) void down(int n) { if (n) down(n - 1); else jump(); }
        __attribute__((noinline)) void wide(void) { volatile char room[999]; room[0] = 0; }
        void handler(int number) { wide(); }
        void end(void) { exit(0); }
        int main(void) {
            char other[1 << 16];
            if (!sigsetjmp(back, 0)) down(1);
            wide();
            if (!sigsetjmp(back, 0)) jump();
            sigaltstack(&(stack_t){other, 0, sizeof other}, 0);
            sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, 0);
            raise(SIGUSR1);
            end();
        }"""
    expected = "main{down{down{jump{}}}wide{}jump{}handler{wide{}}end{}}"
    assert record(tmp_path, build(tmp_path / "app", source, *flags)) == [expected]


def test_an_exception_through_c_ends_its_calls(tmp_path):
    through = build(tmp_path / "c.o", "void through(void (*f)(void)) { f(); }", "-c")
    source = """extern "C" void through(void (*)());
        void fail() { throw 1; }
        void guarded() { try { through(fail); } catch (int) {} }
        void after() {}
        int main() { guarded(); after(); }"""
    program = build(tmp_path / "app", source, through, compiler="c++")
    assert record(tmp_path, program) == ["main{guarded{through{fail{}}}after{}}"]


def test_libraries_that_take_turns_at_one_address_keep_their_names(tmp_path):
    a, b = (build(tmp_path / f"{name}.so", f"void {name}(void) {{}}", "-shared", "-fPIC") for name in "ab")
    source = """#include <dlfcn.h>
        int main(int n, char **v) {
            for (int i = 1; i < n; i += 2) {
                void *library = dlopen(v[i], RTLD_NOW);
                ((void (*)(void))dlsym(library, v[i + 1]))();
                dlclose(library);
            }
        }"""
    host = build(tmp_path / "host", source, "-ldl")
    assert record(tmp_path, "--native", "sh", "-c", f"{host} {a} a {b} b {a} a") == ["main{a{}b{}a{}}"]


def test_a_library_that_is_loaded_again_and_again_takes_no_more_memory(tmp_path):
    functions = "".join(f"void function_{number}(void) {{}}" for number in range(500))
    plugin = build(tmp_path / "plugin.so", functions, "-shared", "-fPIC")
    source = """#include <dlfcn.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <unistd.h>
        int main(int n, char **v) {
            char command[64];
            sprintf(command, "grep VmData /proc/%d/status", getpid());
            for (int i = 1; i <= 40; i++) {
                void *library = dlopen(v[1], RTLD_NOW);
                ((void (*)(void))dlsym(library, "function_7"))();
                dlclose(library);
                if (i == 5 || i == 40) system(command);
            }
        }"""
    host = build(tmp_path / "host", source, "-ldl")
    done = pmutrace("record", "-o", tmp_path / "t", "--calls", host, plugin)
    early_kib, late_kib = map(int, done.stdout.split()[1::3])
    # The names take 20 KiB, so 35 more copies would take 700.
    assert late_kib - early_kib < 300
    assert calls(tmp_path / "t") == ["main{" + "function_7{}" * 40 + "}"]


def test_a_fork_has_its_own_calls_and_a_kill_loses_none(tmp_path):
    source = """#include <signal.h>
        void child(void) {}
        int split(void) { return fork(); }
        int main(void) { if (!split()) { child(); return 0; } wait(0); raise(SIGKILL); }"""
    found = record(tmp_path, build(tmp_path / "app", source), check=128 + signal.SIGKILL)
    assert found == ["main{split{}", "child{}"]


TEMPLATES = """
    #include <sys/wait.h>
    #include <unistd.h>
    namespace lib { struct Text {}; }
    namespace shop {
        template <class A, class B> struct Pair {};
        template <int N> struct Deep { typedef Pair<typename Deep<N - 1>::Is, typename Deep<N - 1>::Is> Is; };
        template <> struct Deep<0> { typedef int Is; };
        template <class T> struct Cart { static void add() {} };
        template <class T> lib::Text name(T) { return {}; }
    }
    using namespace shop;
    int main() {
        for (int i = 0; i < 5000; i++) { Cart<Deep<5>::Is>::add(); Cart<Deep<6>::Is>::add(); }
        name(1);
        if (!fork()) Cart<Deep<5>::Is>::add();
        else wait(0);
    }
"""


@pytest.fixture(scope="module")
def templates(tmp_path_factory):
    return build(tmp_path_factory.mktemp("calls") / "templates", TEMPLATES, compiler="c++")


@pytest.mark.needs("babeltrace2")
def test_a_long_name_does_not_make_each_call_large(templates, tmp_path):
    trace = tmp_path / "t"
    record(tmp_path, "--include", "*::add", templates)
    events = list(library.open_trace(str(trace)).events("native:call"))
    full = {(event["tid"], event["function"]): event["full_name"] for event in events if event["full_name"]}
    assert len(full) == 3  # The forked child gives the name again.
    assert all(len(name) > 400 and name.endswith(">::add") for name in full.values())
    assert sum(file.stat().st_size for file in trace.rglob("*")) < 200 * len(events)

    rows = json.loads(pmutrace("report", trace, "--json").stdout)["rows"]
    names = {row["calls"]: row["name"] for row in rows}
    assert set(names) == {5000, 5001}
    assert all(name.startswith("shop::Cart<...>::add #") for name in names.values())
    assert sum(names[5000] in line for line in babeltrace(trace)) == 5000
    pmutrace("export", trace, "--format", "perfetto", "-o", tmp_path / "out")
    assert names[5000].encode() in (tmp_path / "out").read_bytes()
    assert record(tmp_path / "again", "--include", names[5000], templates) == [(names[5000] + "{}") * 5000]


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("a<" + "b<c>, " * 30 + "d>::operator<<", "a<...>::operator<< #"),
        ("a<" + "b, " * 40 + "c>::operator->", "a<...>::operator-> #"),
        ("\u00e9" * 100, "\u00e9" * 8 + "...\u00e9"),
    ],
)
def test_any_name_is_shortened_to_the_limit(name, start):
    short = short_names.shortened(Frame(name), name)
    assert short.startswith(start)
    assert len(short.encode()) <= short_names.MAX_BYTES


def test_a_glob_does_not_match_a_return_type(templates, tmp_path):
    options = ["--exclude", "lib::*", "--include", "shop::name<int>(int)"]
    assert record(tmp_path, *options, templates) == ["shop::name<int>{}"]


def test_the_summary_gives_a_large_traces_size_and_a_remedy(tmp_path, capsys):
    (tmp_path / "ust").mkdir()
    with open(tmp_path / "ust" / "stream", "wb") as file:
        file.truncate(90_000_000)
        summary.show_size_if_large(str(tmp_path), has_calls=True)
        assert not capsys.readouterr().err
        file.truncate(240_000_000)
    summary.show_size_if_large(str(tmp_path), has_calls=True)
    assert "takes 240 MB; to record fewer calls, use --include" in capsys.readouterr().err


def test_a_stripped_function_is_named_by_its_place(tmp_path):
    [found] = record(tmp_path, build(tmp_path / "app", "int main(void) {}", "-s"))
    assert found.startswith("[app+0x")


def test_without_the_recorders_names_the_summary_says_so(tmp_path):
    program = build(tmp_path / "app", "int main(void) {}")
    command = ["--native", "env", "-u", "PMUTRACE_NAMES", program]
    assert "named by address" in pmutrace("record", "-o", tmp_path / "t", "--calls", *command).stderr
    assert calls(tmp_path / "t")[0].startswith("0x")


@pytest.mark.needs("root", "lttng", "lttng-sessiond", "unshare")
@pytest.mark.parametrize("wrapper", ["cyg-profile", "cyg-profile-fast"])
def test_lttngs_func_entry_and_func_exit_are_one_call(shop, tmp_path, wrapper):
    script = f"""set -e
        mount -t tmpfs none /run; mount -t tmpfs none /dev/shm
        lttng-sessiond --no-kernel --daemonize
        lttng create s --output {tmp_path}/t
        lttng enable-event -u -a
        lttng add-context -u -t vtid -t vpid -t perf:thread:page-fault
        lttng start
        LTTNG_UST_REGISTER_TIMEOUT=-1 LD_PRELOAD=liblttng-ust-{wrapper}.so.1 {shop}
        lttng destroy"""
    environment = os.environ | {"LTTNG_HOME": str(tmp_path)}
    run("unshare", "-mpf", "--mount-proc", "--kill-child", "sh", "-c", script, env=environment)
    rows = {
        row["name"]: row for row in json.loads(pmutrace("report", tmp_path / "t", "--json").stdout)["rows"]
    }
    assert [rows[name]["calls"] for name in ("main", "shop::touch", "shop::fail")] == [1, 2, 2]
    assert rows["shop::touch"]["total"]["perf_thread_page_fault"] == pytest.approx(1300, abs=10)
    pmutrace("export", tmp_path / "t", "--format", "perfetto", "-o", tmp_path / "out")
    assert b"shop::touch" in (tmp_path / "out").read_bytes()
