"""Describe probes on functions, and on a program's USDT marks, as events."""

from __future__ import annotations

import os
import re

from pmutrace.errors import Error
from pmutrace.kernel import probes, registers, tasks
from pmutrace.kernel.bpf.assembler import R0, R3, Program
from pmutrace.kernel.frame import ARGUMENTS
from pmutrace.kernel.source import Probe, Source
from pmutrace.kernel.values import Emit, Scalar, Value
from pmutrace.system import sysfs
from pmutrace.trace import model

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


def _register(name: str) -> Emit:
    return lambda p: p.load(R0, ARGUMENTS, registers.native().offset(name))


def _function(name: str, hook: Probe) -> Source:
    machine = registers.native()
    if hook.on_return:
        return Source(name, hook, (Scalar("ret", model.S64, _register(machine.result)),))
    arguments = (
        Scalar(f"arg{at}", model.S64, _register(each)) for at, each in enumerate(machine.function, 1)
    )
    return Source(name, hook, (Scalar("ip", model.ADDRESS, _register(machine.ip)), *arguments))


def kernel_probe(name: str, target: str, on_return: bool = False) -> Source:
    """`target` is SYMBOL, SYMBOL+OFFSET or an address."""
    pmu_type("kprobe")
    match = re.fullmatch(
        r"(?:([A-Za-z_][\w.:]*)(?:\+|$))?(0x[0-9a-fA-F]{1,16}|[1-9]\d{0,18}|0)?", target.strip()
    )
    if not match or not any(match.groups()):
        raise Error(f"bad kernel probe {target!r}: write SYMBOL, SYMBOL+OFFSET or 0xADDRESS")
    return _function(name, Probe("kprobe", match[1] or "", int(match[2] or "0", 0), on_return))


def user_probes(name: str, target: str, warnings: list[str]) -> list[Source]:
    """`target` is [elf:]PATH:SYMBOL[%return] or sdt:PATH:PROVIDER:NAME. Each site is a source."""
    pmu_type("uprobe")
    on_return, is_mark = target.endswith(_RETURN), target.startswith("sdt:")
    if on_return and is_mark:
        raise Error(f"{target}: a USDT probe marks one place, so it has no {_RETURN}")
    sources = []
    for site in probes.locate(target.removesuffix(_RETURN), on_return):
        hook = Probe("uprobe", site.path, site.offset, on_return, site.semaphore)
        if not is_mark:
            sources.append(_function(name, hook))
            continue
        values: list[Value] = []
        for at, operand in enumerate(site.arguments, 1):
            if value := usdt_argument(f"arg{at}", operand, registers.native()):
                values.append(value)
            else:
                warnings.append(f"{name} is recorded without arg{at}: its operand {operand!r} cannot be read")
        sources.append(Source(name, hook, tuple(values)))
    return sources


def from_spec(text: str, warnings: list[str]) -> list[Source]:
    """The sources for a probe as ``record -e`` takes it, named as perf names them."""
    kind, _, rest = text.partition(":")
    if kind in ("sdt", "usdt"):
        return user_probes(":".join(rest.split(":")[-2:]), f"sdt:{os.path.expanduser(rest)}", warnings)
    if kind not in ("elf", "uprobe", "uretprobe", "kprobe", "kretprobe"):
        kind, rest = "elf", text
    on_return = kind.endswith("retprobe") or rest.endswith(_RETURN)
    rest = rest.removesuffix(_RETURN)
    name = rest.rpartition(":")[2] + "__return" * on_return
    if kind.startswith("k"):
        return [kernel_probe(name, rest, on_return)]
    return user_probes(name, f"elf:{os.path.expanduser(rest)}{_RETURN * on_return}", warnings)


def _saved_name(register: str, machine: registers.Architecture) -> str | None:
    """The saved register that an assembler's name is the low part of."""
    if match := re.fullmatch(r"%(r\d+)[dwb]?|%[re]?([sd]i|[sb]p)l?|%[re]?([a-d])[xl]", register):
        register = match[1] or match[2] or f"{match[3]}x"
    elif re.fullmatch(r"w\d+", register):
        register = f"x{register[1:]}"
    return register if register in machine.saved else None


def usdt_argument(name: str, operand: str, machine: registers.Architecture) -> Scalar | None:
    """The value of an operand such as ``-4@%edi``, ``8@-16(%rbp)`` or ``4@[sp, 8]``."""
    match = re.fullmatch(r"(?:(-?)([1248])@)?([^@]+)", operand.replace(" ", ""))
    if not match:
        return None
    type_, place = model.Integer(int(match[2] or 8), signed=bool(match[1])), match[3]
    if re.fullmatch(rf"[$#]?{_NUMBER}", place):
        constant = int(place.lstrip("$#"), 0)
        return Scalar(name, type_, lambda p: p.move(R0, constant))
    if register := _saved_name(place, machine):
        return Scalar(name, type_, lambda p: p.load(R0, ARGUMENTS, machine.offset(register)))
    memory = re.fullmatch(
        rf"(?P<at>{_NUMBER})?\((?P<base>%\w+)(?:,(?P<index>%\w+)(?:,(?P<scale>[1248]))?)?\)", place
    ) or re.fullmatch(rf"\[(?P<base>\w+)(?:,#?(?P<at>{_NUMBER})|,(?P<index>x\d+)(?P<scale>))?\]", place)
    if not memory:
        return None
    terms = [(memory["base"], 1), *[(memory["index"], int(memory["scale"] or 1))] * bool(memory["index"])]
    scaled = [(saved, scale) for each, scale in terms if (saved := _saved_name(each, machine))]

    def load(p: Program) -> None:
        p.move(R3, int(memory["at"] or "0", 0))
        for saved, scale in scaled:
            p.load(R0, ARGUMENTS, machine.offset(saved))
            p.apply(R0, "*", scale)
            p.apply(R3, "+", R0)
        tasks.peek(p, type_.size, "user")

    return Scalar(name, type_, load) if len(scaled) == len(terms) else None
