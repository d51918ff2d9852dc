"""Tables of perf's commands and options that pmutrace does not have under the same name.

A key lists options, separated by spaces. "-k/--clockid=" is one option with two names, which takes a value.
"=?" marks an optional value, which must be joined to the option.

A value says what happens to those options. A string holds the arguments that replace them, and "" ignores
them. A function returns the arguments, given the option's value. `Refused` is an error.
"""

from __future__ import annotations

from pmutrace.cli import perf_values as values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeAlias

    Effect: TypeAlias = "str | Callable[[str], list[str]]"


class Refused(str):
    """Why an option is not supported, and the closest thing that works."""


def _only_perf(what: str) -> Refused:
    return Refused(f"{what}; record with perf, and give its perf.data to 'pmutrace view' or 'report'")


_AUX = Refused("AUX tracing is not built; 'pmutrace record --calls' and '-g' show calls")
_DISASSEMBLY = Refused("disassembly is not built; 'pmutrace report --by line' shows the hot lines")
_BRANCHES = Refused("branch records are not summed; 'pmutrace report --callers NAME' shows who calls")
_RAW = Refused("perf's own records are not kept; 'pmutrace view --json' prints every field of every event")
_SYMBOLS = Refused(
    "names come only from the very file that was mapped; put that in perf's cache (PERF_BUILDID_DIR)"
)
_SWITCHING = Refused(
    "events do not turn the output on and off; choose a time with --time in report or script"
)
_SCRIPTS = Refused("perf's script engines are not built; read the events in Python with pmutrace.open_trace")
_PARENTS = Refused("rows are not grouped by caller; use 'pmutrace report --callers NAME'")
_PATHS = "--asm-raw --source --objdump= --prefix= --prefix-strip= --percent-type= --disassembler-style="
_NAMES = "--vmlinux= --kallsyms= --symfs="

COMMANDS = {
    "annotate": _DISASSEMBLY,
    "archive buildid-cache buildid-list kallsyms": "a trace holds its own names, so copy its folder",
    "bench test": "it tests perf and the kernel; 'pmutrace doctor' checks this machine",
    "c2c mem": "memory sampling is not built; 'pmutrace record -e page-faults -d' records data addresses",
    "daemon": "sessions record in the background; see 'pmutrace create' and 'start'",
    "data inject": "perf.data is read but never written; 'pmutrace view --json' and 'export' convert it",
    "evlist": "it is one of perf's other commands; 'pmutrace script --header-only' names a trace's events",
    "ftrace": "ftrace is not used; 'pmutrace record -e kprobe:FUNCTION' traces a kernel function",
    "iostat": "it is one of perf's other commands; count uncore events with 'pmutrace stat -a'",
    "kmem": "its analysis is not built; use 'pmutrace record -e kmem:kmalloc -g'",
    "kvm": "guests are not profiled; use \"pmutrace record -e 'kvm:*'\"",
    "kwork": "its analysis is not built; use \"pmutrace record -e 'irq:*,workqueue:*'\"",
    "lock": "its analysis is not built; 'pmutrace record --off-cpu' shows where threads wait",
    "probe": "probes need no setting up; use 'pmutrace record -e PATH:SYMBOL' or '-e kprobe:FUNCTION'",
    "sched": "its analysis is not built; use \"pmutrace record -e 'sched:*'\" and 'report --by thread'",
    "timechart": "it is one of perf's other commands; 'pmutrace report --html FILE' has a timeline",
}

OPTIONS: dict[str, dict[str, Effect]] = {
    "stat": {
        "--bpf-counters --bpf-attr-map= --hybrid-merge --metric-no-threshold": "",
        "-T/--transaction": "-M transaction",
        "-b/--bpf-prog=": Refused("BPF programs are not counted; 'pmutrace top -a' shows their share"),
        "--iostat=?": Refused("PCIe ports are not mapped; count uncore_iio events with -a -e"),
        "--smi-cost": Refused("it would change a setting of the whole machine; count '-a -e msr/smi/'"),
        "--pfm-events=": Refused("libpfm's names are not known; 'pmutrace list' shows those for -e"),
    },
    "record": {
        # A sample always has these, and names are always stored in the trace.
        "-P/--period -T/--timestamp -R/--raw-samples -s/--stat --sample-cpu --sample-identifier": "",
        "-B/--no-buildid -N/--no-buildid-cache --buildid-all --buildid-mmap --timestamp-boundary": "",
        # These tune how perf writes its own file.
        "-z/--compression-level=? -r/--realtime= -v/--verbose --affinity= --aio=? --mmap-flush=": "",
        "--no-buffering --per-thread --threads=? --no-bpf-event --num-thread-synthesize= --synth=": "",
        "--proc-map-timeout= --tail-synthesize --exclude-perf": "",
        "-k/--clockid=": values.clock,
        "--mmap-pages=": values.pages,
        "-u/--uid=": values.processes_of_user,
        "-S/--snapshot=? --aux-sample=? --kcore": _AUX,
        "-b/--branch-any -j/--branch-filter=": _only_perf("branch records are not taken"),
        "-W/--weight --phys-data --data-page-size --code-page-size --transaction": _only_perf(
            "memory sampling is not built"
        ),
        "-I/--intr-regs=? --user-regs=?": Refused("registers are not kept; a probe can record arguments"),
        "-n/--no-samples --running-time": Refused("it is for counts; use 'pmutrace stat'"),
        "--control=": Refused("a recording is not paused; use -D, or a session's 'start' and 'stop'"),
        "--user-callchains --kernel-callchains": Refused(
            "-g takes both sides; use '-t callstack-user' or '-t callstack-kernel'"
        ),
        "--all-cgroups --namespaces": Refused(
            "they are contexts here; 'pmutrace add-context --list' has them"
        ),
        "--switch-output-event=": Refused(
            "events do not split the trace; use --switch-output, or 'pmutrace add-trigger' on a session"
        ),
        "--group": Refused("groups are written in braces; use -e '{a,b}:S'"),
        "--strict-freq": Refused("a rate that is too high is lowered with a warning; use '-F max'"),
        "--dry-run": Refused("nothing is tried without recording; 'pmutrace explain SPEC' checks an event"),
        "--clang-opt= --clang-path=": Refused("BPF programs are generated, not compiled; use --filter"),
        "--vmlinux= --debuginfod=?": _SYMBOLS,
    },
    "report": {
        "-f/--force -v/--verbose -m/--modules --demangle-kernel --ignore-vmlinux --skip-empty --ns": "",
        "--stdio-color= --full-source-path --disable-order --raw-trace --pretty= --samples=": "",
        "-w/--column-widths=": "",
        "--tui --gtk --stdio2": "--stdio",
        "-s=": values.renamed_to("--sort"),
        "-I/--show-info": "--header",
        "-T/--threads": "--sort pid",
        "-b/--branch-stack --branch-history --total-cycles --stitch-lbr": _BRANCHES,
        "-D/--dump-raw-trace --mmaps --tasks --stats": _RAW,
        "-p/--parent= -x/--exclude-other --ignore-callees=": _PARENTS,
        "-H": "--hierarchy",
        "--show-ref-call-graph": Refused("an event shows only its own stacks; record each one with -g"),
        "--itrace=?": _AUX,
        "--mem-mode": Refused("memory sampling is not built; use 'pmutrace report --by addr'"),
        "--show-cpu-utilization": Refused("rows are not split by mode; use '--sort dso'"),
        "--socket-filter=": Refused("a trace does not hold the topology; name the CPUs with -C"),
        "--time-quantum=": Refused("rows are not split by time; use --time, or the timeline of --html"),
        "--switch-on= --switch-off= --show-on-off-events": _SWITCHING,
        _PATHS: _DISASSEMBLY,
        f"-k= {_NAMES}": _SYMBOLS,
    },
    "script": {
        "-f/--force -v/--verbose -a/--all-cpus --demangle-kernel --full-source-path --show-kernel-path": "",
        # Losses are always reported, and switches are always shown.
        "-d/--debug-mode --show-lost-events --show-switch-events": "",
        "-I/--show-info": "--header",
        "-D/--dump-raw-trace --dump-unsorted-raw-trace -L/--Latency --show-bpf-events": _RAW,
        "--show-mmap-events --show-namespace-events --show-round-events --show-task-events": _RAW,
        "--show-cgroup-events --show-text-poke-events --per-event-dump": _RAW,
        "-s/--script= -g/--gen-script= -l/--list --dlfilter= --dlarg= --list-dlfilters": _SCRIPTS,
        "--itrace=? --call-trace=? --call-ret-trace=? --insn-trace=? --graph-function= --stop-bt=": _AUX,
        "--xed=? --max-blocks= --addr-range=": _DISASSEMBLY,
        "--stitch-lbr": _BRANCHES,
        "--switch-on= --switch-off= --show-on-off-events": _SWITCHING,
        f"-k= {_NAMES} --guest-code --guestkallsyms= --guestmodules= --guestmount= --guestvmlinux=": _SYMBOLS,
    },
    "list": {
        "-d -v/--long-desc --debug --deprecated": "",
        "--details": Refused("encodings are not listed; 'pmutrace explain EVENT' shows one"),
        "--cputype= --unit=": Refused("each kind of core has its PMU; give its name as the pattern"),
    },
    "top": {
        "--stdio --tui --force -v/--verbose -r/--realtime= -w/--column-widths= --demangle-kernel": "",
        "--ignore-vmlinux --no-bpf-event --num-thread-synthesize= --proc-map-timeout=": "",
        "--overwrite --raw-trace": "",
        "-b/--branch-any -j/--branch-filter= --stitch-lbr": _BRANCHES,
        "-D/--dump-symtab": _RAW,
        "-i/--no-inherit": Refused("children are always followed; name the threads to show with -t"),
        "--all-cgroups --namespaces": Refused("rows are not split by cgroup; choose one with -G"),
        "--group --group-sort-idx=": Refused("each event has its table; name several with -e"),
        "--hierarchy": Refused("live rows are not nested; use 'pmutrace report --hierarchy' on a recording"),
        "--ignore-callees=": _PARENTS,
        "--switch-on= --switch-off= --show-on-off-events": _SWITCHING,
        f"-M= --sym-annotate= {_PATHS}": _DISASSEMBLY,
        f"-k= {_NAMES}": _SYMBOLS,
    },
    "trace": {
        "-f/--force -v/--verbose --sort-events --proc-map-timeout= --libtraceevent_print --tool_stats": "",
        "--sched": "-e sched:sched_stat_runtime --syscalls",
        "--map-dump= --print-sample": _RAW,
        "--switch-on= --switch-off= --show-on-off-events": _SWITCHING,
    },
    "diff": {
        "-f/--force -v/--verbose -m/--modules": "",
        "-D/--dump-raw-trace": _RAW,
        "-F/--formula": Refused("formulas are not printed; -p shows the periods that they take"),
        "--cycles-hist --stream": _BRANCHES,
        _NAMES: _SYMBOLS,
    },
}

# Options that we have too, but whose values perf writes in another way.
SHARED: dict[str, dict[str, Effect]] = {
    "stat": {"--per-cache=?": values.cache_level},
    "record": {
        "-m=": values.bytes_or_pages,
        "-t=": values.context_or_threads,
        "-o/--output=": values.folder,
        "--switch-output=?": values.switches,
    },
    "script": {"-F/--fields=": values.renamed_to("--fields")},
}
