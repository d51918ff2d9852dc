"""Print rows in perf stat's three layouts: a table, separated values, and JSON lines."""

from __future__ import annotations

from pmutrace.counting import kinds
from pmutrace.counting.rows import Row, Times, mean_and_spread

# Scripts know only perf's two words for a missing value.
_ABSENT = {kinds.UNSUPPORTED: "<not supported>"}
_NOT_COUNTED = "<not counted>"


def _stamp(ns: int) -> str:
    return f"{ns // 10**9:6}.{ns % 10**9:09}"


def _printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def _count(row: Row) -> str:
    value, scale = row.reading.value, row.reading.scale
    if value is None:
        return _ABSENT.get(row.reading.status, _NOT_COUNTED)
    return str(value) if scale == 1 else f"{value * scale:.2f}"


class Layout:
    """`at` is an interval's end, in ns from the start. Each method gives whole lines."""

    def interval(self, rows: list[Row], at: int) -> str:
        return "".join(self.line(row, at) + "\n" for row in rows)

    def summary(self, rows: list[Row], subject: str, times: list[Times]) -> str:
        return "".join(self.line(row, None) + "\n" for row in rows)

    def line(self, row: Row, at: int | None) -> str:
        raise NotImplementedError


class Separated(Layout):
    def __init__(self, separator: str) -> None:
        self._separator = separator

    def line(self, row: Row, at: int | None) -> str:
        reading = row.reading
        fields = [] if at is None else [_stamp(at)]
        if row.target:
            fields.append(row.target.name)
        fields += [_count(row), reading.unit, row.name]
        if row.spread is not None:
            fields.append(f"{row.spread:.2f}%")
        # There is no column for a status or a source, and one more would break scripts.
        unit = kinds.DENIED if reading.status == kinds.DENIED else row.ratio_unit
        if reading.source != kinds.PERF_EVENT:
            estimated = f"{kinds.ESTIMATED} " * (reading.status == kinds.ESTIMATED)
            unit = f"{unit} ({estimated}from {reading.source})".lstrip()
        ratio = "" if row.ratio is None else f"{row.ratio:.3f}"
        fields += [str(reading.running), f"{reading.percent_running:.2f}", ratio, unit]
        return self._separator.join(map(self._quoted, fields))

    def _quoted(self, field: str) -> str:
        if any(special in field for special in (self._separator, '"', "\n", "\r")):
            return '"' + field.replace('"', '""') + '"'
        return field


class Json(Layout):
    def __init__(self) -> None:
        import json

        self._encode = json.JSONEncoder(separators=(", ", " : ")).encode

    def line(self, row: Row, at: int | None) -> str:
        reading = row.reading
        fields: dict[str, object] = {} if at is None else {"interval": at / 1e9}
        if row.target and row.target.tid < 0:
            fields["cpu"] = str(row.target.cpu)
        elif row.target:
            fields["thread"] = row.target.name
        shown = _count(row)
        if reading.value is not None:
            shown = f"{reading.value}.000000" if reading.scale == 1 else f"{reading.value * reading.scale:f}"
        fields |= {"counter-value": shown, "unit": reading.unit, "event": row.name}
        if row.spread is not None:
            fields["variance"] = round(row.spread, 2)
        fields |= {
            "event-runtime": reading.running,
            "pcnt-running": round(reading.percent_running, 2),
            "metric-value": round(row.ratio or 0.0, 6),
            "metric-unit": row.ratio_unit,
            "value": reading.value,
            "status": reading.status,
            "note": reading.note,
        }
        if reading.status == kinds.ESTIMATED:
            fields["raw"] = reading.raw
        return self._encode(fields)


class Table(Layout):
    def __init__(self, thousands: str) -> None:
        self._thousands = thousands
        self._noted: set[tuple[str, str]] = set()
        self._has_heading = False

    def line(self, row: Row, at: int | None) -> str:
        reading = row.reading
        text = "" if at is None else _stamp(at) + " "
        if row.target:
            name = _printable(row.target.name)
            text += f"{name:<11}" if row.target.tid < 0 else f"{name:>24} "
        count = f"<{kinds.DENIED}>" if reading.status == kinds.DENIED else _count(row)
        if reading.value is not None and self._thousands:
            whole, point, fraction = count.partition(".")
            count = f"{int(whole):,}".replace(",", self._thousands) + point + fraction
        text += f"{count:>18} {reading.unit:<4} {_printable(row.name):<32} "
        ratio = ""
        if row.ratio is not None:
            figure = f"{row.ratio:7.2f}%" if row.is_percent else f"{row.ratio:8.3f}"
            ratio = f"# {figure} {row.ratio_unit}"
        text += f"{ratio:<35}"
        if row.spread is not None and reading.value is not None:
            text += f"  ( +-{row.spread:6.2f}% )"
        if reading.running < reading.enabled:
            text += f"  ({reading.percent_running:.2f}%)"
        return text.rstrip()

    def interval(self, rows: list[Row], at: int) -> str:
        heading = ""
        if not self._has_heading:
            self._has_heading = True
            target = rows[0].target
            place = "" if not target else f"{'CPU':<11}" if target.tid < 0 else f"{'comm-pid':>24} "
            heading = f"#           time {place}            counts unit events\n"
        return heading + super().interval(rows, at) + "".join(f"# {note}\n" for note in self._notes(rows))

    def summary(self, rows: list[Row], subject: str, times: list[Times]) -> str:
        runs = f" ({len(times)} runs)" if len(times) > 1 else ""
        text = f"\n Performance counter stats for {_printable(subject)}{runs}:\n\n"
        text += super().summary(rows, subject, times)
        mean, error = mean_and_spread([run.duration_time for run in times])
        if runs:
            spread = f"( +-{100 * error / mean:6.2f}% )"
            text += f"\n{mean / 1e9:18.7f} +- {error / 1e9:.7f} seconds time elapsed  {spread}\n"
        else:
            text += f"\n{mean / 1e9:18.9f} seconds time elapsed\n"
            user, system = times[0].user_time, times[0].system_time
            if user is not None and system is not None:
                text += f"\n{user / 1e9:18.9f} seconds user\n{system / 1e9:18.9f} seconds sys\n"
        notes = "".join(f"# {note}\n" for note in self._notes(rows))
        return f"{text}\n{notes}\n" if notes else f"{text}\n"

    def _notes(self, rows: list[Row]) -> list[str]:
        """The notes not yet shown, each once, after the counters that it is about."""
        names: dict[str, list[str]] = {}
        for row in rows:
            reading = row.reading
            note = reading.note
            if reading.status == kinds.ESTIMATED and note.startswith("multiplexed"):
                note = "estimated: multiplexed, and scaled up from the share of the time in brackets"
            elif reading.status == kinds.ESTIMATED:
                note = f"estimated: {note}"
            if note and (note, row.name) not in self._noted:
                self._noted.add((note, row.name))
                names.setdefault(note, []).append(row.name)
        return [_printable(f"{', '.join(about)}: {note}") for note, about in names.items()]
