"""Read vendors' event lists in the JSON format of perf's pmu-events folder."""

from __future__ import annotations

import csv
import json
import os
import re
from collections.abc import Iterator

from pmutrace.errors import Error
from pmutrace.events.vendor import CORE, Definition, Row, cpu_keys

_TERMS = {
    "UMask": "umask",
    "CounterMask": "cmask",
    "EdgeDetect": "edge",
    "Invert": "inv",
    "AnyThread": "any",
    "Equal": "eq",
    "PortMask": "ch_mask",
    "FCMask": "fc_mask",
    "NodeType": "type",
    "RdWrMask": "rdwrmask",
    "EnAllCores": "enallcores",
    "EnAllSlices": "enallslices",
    "SliceId": "sliceid",
    "ThreadMask": "threadmask",
    "SampleAfterValue": "period",
}
_MSR_TERMS = {0x3F6: "ldlat", 0x3F7: "frontend"}
_MSR_TERMS |= dict.fromkeys((0x1A6, 0x1A7, 0x3E0, 0x3E1, 0x3E2, 0x3E3), "offcore_rsp")
# Any other unit U is the PMU uncore_u.
_UNIT_PMUS = {
    "cbo": "uncore_cbox",
    "sbo": "uncore_sbox",
    "qpi ll": "uncore_qpi",
    "upi ll": "uncore_upi",
    "imph-u": "uncore_arb",
    "l3pmc": "amd_l3",
    "dfpmc": "amd_df",
    "umcpmc": "amd_umc",
    "cpu-m-cf": "cpum_cf",
}
# Intel lists these under its fixed counters. The kernel knows them by their architectural codes.
_FIXED_COUNTERS = {
    "inst_retired.any": "event=0xc0",
    "inst_retired.any_p": "event=0xc0",
    "cpu_clk_unhalted.core": "event=0x3c",
    "cpu_clk_unhalted.thread": "event=0x3c",
    "cpu_clk_unhalted.thread_any": "event=0x3c,any=0x1",
    "cpu_clk_unhalted.ref": "event=0x0,umask=0x3",
}
_FIXED_PERIOD = 2_000_003

_Record = dict[str, str]


def models(folder: str) -> list[tuple[str, str]]:
    """Each CPU pattern and its folder of JSON files, from the map files in or below `folder`."""
    found = []
    for parent in (folder, *(f"{folder}/{a}{b}" for a in ("", "arch/") for b in ("x86", "arm64"))):
        if os.path.exists(path := f"{parent}/mapfile.csv"):
            for cells in csv.reader(_text(path).splitlines()):
                if len(cells) < 3 and (other := re.match(r"[^#;\t|]+([;\t|]).*\1", ",".join(cells))):
                    raise Error(f"{path} has {other[1]!r} between its columns: save it with commas")
                if len(cells) >= 3 and not cells[0].startswith(("#", "Family-model")):
                    found.append((cells[0].strip(), f"{parent}/{cells[2].strip()}"))
    return found


def matches(pattern: str, cpuid: str) -> bool:
    """Whether a map file's pattern matches a CPU. A pattern without a stepping matches every stepping."""
    if pattern.lower().startswith("0x"):
        return cpu_keys(pattern) == cpu_keys(cpuid)
    try:
        expression = re.compile(pattern.replace("[:xdigit:]", "0-9a-f"), re.IGNORECASE)
    except re.error as error:
        raise Error(f"bad CPU pattern {pattern!r} in mapfile.csv: {error}") from None
    keys = cpu_keys(cpuid)
    return any(expression.fullmatch(key) for key in keys)


def check(folder: str) -> None:
    if not os.path.isdir(folder) or not (models(folder) or _json_files(folder)):
        raise Error(f"no event tables in {folder!r}: give perf's pmu-events folder, or one CPU's JSON files")


def rows_for(folder: str, cpuid: str | None) -> list[Row]:
    """The events of one CPU. A folder without a map file is for any CPU."""
    model = _model_for(folder, cpuid)
    return rows(model) if model else []


def metrics_for(folder: str, cpuid: str | None) -> list[Definition]:
    model = _model_for(folder, cpuid)
    return metrics(model) if model else []


def _model_for(folder: str, cpuid: str | None) -> str | None:
    check(folder)
    known = models(folder)
    if not known:
        return folder
    return next((model for pattern, model in known if cpuid and matches(pattern, cpuid)), None)


def metrics(model: str) -> list[Definition]:
    """The metrics in one CPU's folder. Those of devices that are found by an identifier are left out."""
    standard = _standard_events(model)
    found = {}
    for path in _json_files(model):
        for record in _records(path):
            record = standard.get(record.get("ArchStdEvent", "").lower(), {}) | record
            if "MetricExpr" in record and "MetricName" in record and "Compat" not in record:
                pmu = _pmu(record.get("Unit", ""))
                try:
                    scale, unit = _scale_and_unit(record)
                except ValueError as error:
                    raise Error(f"{path}: cannot use the metric {record['MetricName']!r}: {error}") from None
                definition = Definition(
                    record["MetricName"].strip(),
                    record["MetricExpr"],
                    ";".join(filter(None, map(str.strip, record.get("MetricGroup", "").split(";")))),
                    "" if scale == "1.0" else scale,
                    unit,
                    pmu if pmu.startswith("cpu_") else CORE,
                    record.get("MetricConstraint", ""),
                )
                definition.description = record.get("BriefDescription", "")
                found[definition.name.lower(), definition.pmu] = definition
    return [found[key] for key in sorted(found)]


def rows(model: str) -> list[Row]:
    """The events in one CPU's folder. Metrics, and devices that are found by an identifier, are left out."""
    standard = _standard_events(model)
    found = {}
    for path in _json_files(model):
        for record in _records(path):
            try:
                if "ArchStdEvent" in record:
                    record = standard[record["ArchStdEvent"].lower()] | record
                # Intel's own files give no encoding for a free-running counter.
                if (
                    "EventName" in record
                    and "Compat" not in record
                    and record.get("CounterType") != "FREERUN"
                ):
                    row = _row(record)
                    found[row.name, row.pmu] = row
            except (KeyError, ValueError) as error:
                name = record.get("EventName") or record.get("ArchStdEvent")
                raise Error(f"{path}: cannot use the event {name!r}: bad or unknown value {error}") from None
    return [found[key] for key in sorted(found)]


def _standard_events(model: str) -> dict[str, _Record]:
    """The architecture's own events, which lie beside its map file and which a model refers to by name."""
    folder = os.path.abspath(model)
    for _ in range(3):
        if os.path.exists(f"{folder}/mapfile.csv"):
            records = (record for path in _json_files(folder) for record in _records(path))
            return {r.get("EventName", r.get("MetricName", "")).lower(): r for r in records}
        folder = os.path.dirname(folder)
    return {}


def _row(record: _Record) -> Row:
    name = record["EventName"].strip().lower()
    if "ConfigCode" in record:
        terms = {"config": _number(record["ConfigCode"])}
    elif "EventidCode" in record:
        terms = {"eventid": _number(record["EventidCode"])}
    else:
        terms = {"event": _number(record.get("EventCode", "0")) | _number(record.get("ExtSel", "0")) << 8}
    terms |= {term: value for key, term in _TERMS.items() if (value := _number(record.get(key, "0")))}
    # In Intel's own files. Where there is a port or a class mask, UMaskExt only repeats those bits.
    if (extension := _number(record.get("UMaskExt", "0"))) and not terms.keys() & {"ch_mask", "fc_mask"}:
        terms["umask"] = terms.get("umask", 0) | extension << 8
    if record.get("Filter") == "Filter1" and (value := _number(record.get("FILTER_VALUE", "0"))):
        terms["config1"] = value
    if record.get("CounterType") == "FIXED" and _pmu(record.get("Unit", "")).startswith("uncore_"):
        terms = {"event": 0xFF}
    if msr := _number(record.get("MSRIndex", "0")):
        terms[_MSR_TERMS[msr]] = _number(record.get("MSRValue", "0"))
    text = ",".join(f"{term}={value:#x}" for term, value in terms.items())
    if "=" in record.get("Filter", ""):
        text += "," + "".join(record["Filter"].split())
    if name in _FIXED_COUNTERS:
        text = f"{_FIXED_COUNTERS[name]},period={_FIXED_PERIOD:#x}"
    scale, unit = _scale_and_unit(record)
    return Row(
        name,
        _pmu(record.get("Unit", "")),
        text,
        scale=scale,
        unit=unit,
        per_package="1" if _number(record.get("PerPkg", "0")) else "",
        description=record.get("BriefDescription") or record.get("PublicDescription", ""),
    )


def _scale_and_unit(record: _Record) -> tuple[str, str]:
    found = re.fullmatch(r"([\d.]+(?:[eE][-+]?\d+)?)?\s*(.*)", record.get("ScaleUnit", "").strip(), re.DOTALL)
    assert found
    return repr(float(found[1])) if found[1] else "", found[2]


def _pmu(unit: str) -> str:
    unit = unit.strip().lower()
    if unit in ("", "cpu"):
        return CORE
    return unit if unit.startswith(("cpu_", "hisi_", "uncore_")) else _UNIT_PMUS.get(unit, f"uncore_{unit}")


def _number(text: str) -> int:
    """A field's value. Where it lists alternatives, the first."""
    first = text.partition(",")[0].strip().lower() or "0"
    return int(first, 16 if first.startswith("0x") else 10)


def _json_files(folder: str) -> list[str]:
    try:
        return [f"{folder}/{name}" for name in sorted(os.listdir(folder)) if name.lower().endswith(".json")]
    except OSError as error:
        raise Error(f"cannot read the event tables in {folder}: {error.strerror}") from None


def _text(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read().removeprefix("\ufeff")
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None


def _records(path: str) -> Iterator[_Record]:
    try:
        content = json.loads(_text(path))
    except (ValueError, RecursionError) as error:
        raise Error(f"{path} is not valid JSON: {error}") from None
    # Intel publishes the list under "Events". perf's other objects describe groups of metrics.
    records = content.get("Events", []) if isinstance(content, dict) else content
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise Error(f"{path} is not a list of events in perf's format")
    for record in records:
        yield {key: str(value) for key, value in record.items() if value is not None}
