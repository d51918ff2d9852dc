"""The Python side of the C driver, and the runs that it writes to."""

import contextlib
import hashlib
import os
import struct
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import posted

from pmutrace import open_trace
from pmutrace.control.contexts import parse as parse_context
from pmutrace.control.settings import USER, Channel, Rule

import support

CORE = Path(__file__).parents[2] / "native" / "core"
IS_PROOF = os.environ.get("PMUTRACE_PROOFS") == "1"
PAGE = os.sysconf("SC_PAGESIZE")

_BUILDS = {
    "plain": [],
    "address": ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
    "thread": ["-fsanitize=thread", "-Wno-tsan"],
}
_PACKET = struct.Struct("<IIQQQQQQ")


def build(kind, folder, objects):
    """Build the driver, and return its command. The folder `objects` is a cache that outlasts the tests."""
    flags = [
        "-std=gnu11",
        "-g1",
        "-pipe",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-D_GNU_SOURCE",
        "-DPMUTRACE_FAULTS",
    ]
    flags += [f"-I{CORE}", *_BUILDS[kind]]
    files = sorted([*CORE.rglob("*.[ch]"), *Path(__file__).with_name("driver").glob("*.[ch]")])
    shared = repr(flags).encode() + b"".join(path.read_bytes() for path in files if path.suffix == ".h")

    def compile_one(source):
        target = objects / f"{source.stem}-{hashlib.sha256(shared + source.read_bytes()).hexdigest()[:16]}.o"
        if not target.exists():
            support.run("gcc", *flags, "-c", source, "-o", draft := f"{target}.{os.getpid()}")
            os.replace(draft, target)
        return target

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        targets = list(pool.map(compile_one, [path for path in files if path.suffix == ".c"]))
    support.run("gcc", *flags, *targets, "-pthread", "-o", folder / kind)
    # GCC 12's ThreadSanitizer cannot place its shadow memory if the kernel randomizes many address bits.
    return [folder / kind] if kind == "plain" else ["setarch", "-R", folder / kind]


class Driver:
    """Calling this runs one command. The program must end with status 0, and print no error."""

    def __init__(self, command, **options):
        self.emitted = 0
        self.disturbed = set()  # The events during which a system call was made to fail.
        self.excused = set()  # The kinds of harm that check_harm accepts.
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        environment = (
            os.environ | {"TSAN_OPTIONS": "halt_on_error=1 atexit_sleep_ms=0"} | options.pop("env", {})
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._errors}
        self.process = subprocess.Popen(command, env=environment, **pipes, **options)

    def __call__(self, *words):
        self.process.stdin.write(b"\t".join(os.fsencode(str(word)) for word in words) + b"\n")
        self.process.stdin.flush()
        answer = self.process.stdout.readline().decode()
        is_alive = answer and (words[0] == "exit" or not answer.startswith("status"))
        assert is_alive, f"it died in {words[0]}: {answer} {self.process.poll()}\n{self._read_errors()}"
        return answer.strip()

    def numbers(self, *words):
        return [int(word) for word in self(*words).split()]

    def emit(self, count=1, size=0):
        """Write events whose field n counts up. Returns how many took the quick path."""
        quick, *disturbed = self.numbers("emit", self.emitted, count, size)
        self.emitted += count
        self.disturbed.update(disturbed)
        return quick

    def emit_kind(self, name, **codes):
        """Write one event of a new kind, with n and these fields."""
        if int(self("kind", self.emitted, name, "q" + "".join(codes.values()), "n", *codes)):
            self.disturbed.add(self.emitted)
        self.emitted += 1

    def check_harm(self):
        assert set(self("harm").split()) <= self.excused

    def writers(self, *words):
        """Run a command, and return the number of events of each writer."""
        numbers = self.numbers(*words)
        return dict(zip(numbers[::2], numbers[1::2], strict=True))

    @contextlib.contextmanager
    def child(self, how="fork"):
        yield int(self(how))
        assert self("exit") == "status 0", self._read_errors()

    def close(self):
        if not self._errors.closed:
            self.process.communicate()
            with self._errors:
                assert (self.process.returncode, self._read_errors()) == (0, "")

    def _read_errors(self):
        self._errors.seek(0)
        return self._errors.read()


def contexts(*texts):
    return tuple(parse_context(text, USER) for text in texts)


def channel(name="channel0", rules=(Rule("*"),), **settings):  # noqa: B008
    return Channel(name, USER, tuple(rules), **settings)


class Posted(posted.Posted):
    """A run with checks of the files that the core wrote."""

    def events(self):
        return events_in(self.path)

    def values(self, field="n"):
        return [event[field] for event in self.events()]

    def lost(self):
        return open_trace(self.path).lost_events

    def streams(self):
        """The files of each stream, in order."""
        found = {}
        for path in self.path.glob("ust/*/*/channel0_*"):
            number, _, stream = path.name.removeprefix("channel0_").partition("-")
            found.setdefault((path.parent, stream), {})[int(number)] = path
        return [[files[number] for number in sorted(files)] for files in found.values()]

    def check_packets(self):
        """Trace Compass takes an empty packet for the end of its stream, unless it is the first."""
        for files in self.streams():
            packets = [packet for path in files for packet in _packets(path)][1:]
            empty = [at for at, (has_events, _) in enumerate(packets) if not has_events]
            if empty:
                assert len(set(packets[empty[0] :])) == 1, files


def events_in(path):
    trace = open_trace(path)
    events = list(trace.events())
    assert trace.damage == []
    return events


def _packets(path):
    """For each packet of a file: whether it has events, and its count of losses."""
    content, offset = path.read_bytes(), 0
    while offset < len(content):
        *_, content_size, packet_size, discarded = _PACKET.unpack_from(content, offset)
        yield content_size > 8 * _PACKET.size, discarded
        offset += packet_size // 8
