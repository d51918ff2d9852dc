"""Describe probes on functions and USDT probes as events."""

from __future__ import annotations

import os
import re

from pmutrace.errors import Error
from pmutrace.kernel import probe_arguments, probe_files, probes, registers, tasks
from pmutrace.kernel.bpf.assembler import R0, R3, Program
from pmutrace.kernel.frame import ARGUMENTS
from pmutrace.kernel.source import Probe, Source
from pmutrace.kernel.values import Scalar, Value
from pmutrace.symbols.targets import Target
from pmutrace.system import sysfs
from pmutrace.trace import model, vocabulary

_RETURN = "%return"
_CONFIGS = {"kprobe": "CONFIG_KPROBE_EVENTS", "uprobe": "CONFIG_UPROBE_EVENTS"}
_NUMBER = r"[-+]?(?:0x[0-9a-fA-F]+|\d+)"


def pmu_type(pmu: str) -> int:
    text = sysfs.read(f"/sys/bus/event_source/devices/{pmu}/type")
    if text is None:
        raise Error(
            f"this kernel has no {pmu}s: it was built without {_CONFIGS[pmu]}\n"
            "  use a tracepoint instead; 'pmutrace list -k' shows them"
        )
    return int(text)


def _function(name: str, hook: Probe, arguments: list[str]) -> Source:
    machine, register = registers.native(), probe_arguments.register
    values = probe_arguments.parse(arguments, hook.on_return, "user" if hook.pmu == "uprobe" else "kernel")
    if hook.on_return:
        return Source(name, hook, values or (Scalar("ret", model.S64, register(machine.result)),))
    usual = (Scalar(f"arg{at}", model.S64, register(each)) for at, each in enumerate(machine.function, 1))
    return Source(name, hook, (Scalar("ip", model.ADDRESS, register(machine.ip)), *(values or usual)))


def _split(text: str) -> tuple[str, bool, list[str]]:
    """Split "FUNCTION[%return] [ARGUMENT...]". As in perf, the argument $retval implies %return."""
    function, arguments = probe_arguments.split(text)
    on_return = function.endswith(_RETURN) or any(probe_arguments.RESULT in each for each in arguments)
    return function.removesuffix(_RETURN).strip(), on_return, arguments


def _named(function: str, on_return: bool) -> str:
    return function + vocabulary.RETURN_PROBE if on_return else function


def kernel_probe(name: str | None, target: str, on_return: bool = False) -> Source:
    """Describe a kprobe. `target` is SYMBOL, SYMBOL+OFFSET or an address, and is the default `name`."""
    pmu_type("kprobe")
    place, asks_for_return, arguments = _split(target)
    match = re.fullmatch(r"(?:([A-Za-z_][\w.:]*)(?:\+|$))?(0x[0-9a-fA-F]{1,16}|[1-9]\d{0,18}|0)?", place)
    if not match or not any(match.groups()):
        raise Error(f"bad kernel probe {target!r}: write SYMBOL, SYMBOL+OFFSET or 0xADDRESS")
    hook = Probe("kprobe", match[1] or "", int(match[2] or "0", 0), on_return or asks_for_return)
    return _function(name or _named(place.rpartition(":")[2], hook.on_return), hook, arguments)


def user_probes(
    name: str | None, text: str, target: Target, warnings: list[str], on_return: bool = False
) -> list[Source]:
    """Describe each site of a probe. `text` is [elf:]PATH:FUNCTION or sdt:PATH:PROVIDER:NAME."""
    pmu_type("uprobe")
    is_usdt = text.startswith("sdt:")
    place, rest = probe_files.split(os.path.expanduser(text.removeprefix("sdt:" if is_usdt else "elf:")))
    function, asks_for_return, arguments = _split(rest)
    on_return |= asks_for_return
    if not place or not function or (is_usdt and ":" not in function):
        raise Error(f"bad probe {text!r}: write PATH:SYMBOL, or sdt:PATH:PROVIDER:NAME")
    if is_usdt and (on_return or arguments):
        raise Error(
            f"{text}: a USDT probe marks one place with its own arguments, so it has no {_RETURN} or others"
        )
    sources = []
    for path in probe_files.find(place, target, warnings):
        if is_usdt:
            sources += [
                _usdt_source(name or site.name, path, site, warnings)
                for site in probes.usdt_sites(path, function)
            ]
            continue
        for site in probes.functions(path, function, on_return, warnings):
            hook = Probe("uprobe", path, site.offset, on_return)
            sources.append(_function(name or _named(site.name, on_return), hook, arguments))
    warnings[:] = dict.fromkeys(warnings)
    return sources


def _usdt_source(name: str, path: str, site: probes.Site, warnings: list[str]) -> Source:
    values: list[Value] = []
    for at, operand in enumerate(site.arguments, 1):
        if value := usdt_argument(f"arg{at}", operand, registers.native()):
            values.append(value)
        else:
            warnings.append(f"{name} is recorded without arg{at}: its operand {operand!r} cannot be read")
    return Source(name, Probe("uprobe", path, site.offset, False, site.semaphore), tuple(values))


def from_spec(text: str, target: Target, warnings: list[str]) -> list[Source]:
    """The sources for a probe as ``record -e`` takes it, named as perf names them."""
    kind, _, rest = text.partition(":")
    if kind in ("sdt", "usdt"):
        return user_probes(None, f"sdt:{rest}", target, warnings)
    if kind in ("kprobe", "kretprobe"):
        return [kernel_probe(None, rest, kind == "kretprobe")]
    rest = rest if kind in ("elf", "uprobe", "uretprobe") else text
    return user_probes(None, f"elf:{rest}", target, warnings, kind == "uretprobe")


def usdt_argument(name: str, operand: str, machine: registers.Architecture) -> Scalar | None:
    """The value of an operand such as ``-4@%edi``, ``8@-16(%rbp)`` or ``4@[sp, 8]``."""
    match = re.fullmatch(r"(?:(-?)([1248])@)?([^@]+)", operand.replace(" ", ""))
    if not match:
        return None
    type_, place = model.Integer(int(match[2] or 8), signed=bool(match[1])), match[3]
    if re.fullmatch(rf"[$#]?{_NUMBER}", place):
        constant = int(place.lstrip("$#"), 0)
        return Scalar(name, type_, lambda p: p.move(R0, constant))
    if register := probe_arguments.saved_name(place, machine):
        return Scalar(name, type_, lambda p: p.load(R0, ARGUMENTS, machine.offset(register)))
    memory = re.fullmatch(
        rf"(?P<at>{_NUMBER})?\((?P<base>%\w+)(?:,(?P<index>%\w+)(?:,(?P<scale>[1248]))?)?\)", place
    ) or re.fullmatch(rf"\[(?P<base>\w+)(?:,#?(?P<at>{_NUMBER})|,(?P<index>x\d+)(?P<scale>))?\]", place)
    if not memory:
        return None
    terms = [(memory["base"], 1)]
    if memory["index"]:
        terms.append((memory["index"], int(memory["scale"] or 1)))
    scaled = [(saved, scale) for each, scale in terms if (saved := probe_arguments.saved_name(each, machine))]

    def load(p: Program) -> None:
        p.move(R3, int(memory["at"] or "0", 0))
        for saved, scale in scaled:
            p.load(R0, ARGUMENTS, machine.offset(saved))
            p.apply(R0, "*", scale)
            p.apply(R3, "+", R0)
        tasks.read_memory(p, type_.size, "user")

    return Scalar(name, type_, load) if len(scaled) == len(terms) else None
