"""Print rows in perf stat's three layouts: a table, separated values, and JSON lines."""

from __future__ import annotations

from pmutrace.counting import kinds
from pmutrace.counting.rows import MetricRow, Row, Times, mean_and_spread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

# Scripts know only perf's two words for a missing value.
_ABSENT = {kinds.UNSUPPORTED: "<not supported>"}
_NOT_COUNTED = "<not counted>"


def _stamp(ns: int) -> str:
    return f"{ns // 10**9:6}.{ns % 10**9:09}"


def _printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def _inert(name: str) -> str:
    """A name that neither a terminal nor a spreadsheet would obey."""
    return "'" + _printable(name) if name.lstrip().startswith(("=", "+", "-", "@")) else _printable(name)


def _count(row: Row) -> str:
    value, scale = row.reading.value, row.reading.scale
    if value is None:
        return _ABSENT.get(row.reading.status, _NOT_COUNTED)
    return str(value) if scale == 1 else f"{value * scale:.2f}"


class Layout:
    """`at` is an interval's end, in ns from the start. Each method gives whole lines."""

    def interval(self, rows: list[Row], at: int, metrics: Sequence[MetricRow] = ()) -> str:
        return self._lines(rows, metrics, at)

    def summary(
        self, rows: list[Row], subject: str, times: list[Times], metrics: Sequence[MetricRow] = ()
    ) -> str:
        return self._lines(rows, metrics, None)

    def _lines(self, rows: list[Row], metrics: Sequence[MetricRow], at: int | None) -> str:
        lines = [*(self.line(row, at) for row in rows), *(self.metric(row, at) for row in metrics)]
        return "".join(f"{line}\n" for line in lines)

    def metric(self, row: MetricRow, at: int | None) -> str:
        raise NotImplementedError

    def line(self, row: Row, at: int | None) -> str:
        raise NotImplementedError


class Separated(Layout):
    def __init__(self, separator: str) -> None:
        self._separator = separator
        self._has_spread = False

    def line(self, row: Row, at: int | None) -> str:
        reading = row.reading
        fields = [] if at is None else [_stamp(at)]
        if row.target:
            fields.append(_inert(row.target.name))
        fields += [_count(row), reading.unit, _inert(row.name)]
        if row.spread is not None:
            self._has_spread = True
            fields.append(f"{row.spread:.2f}%")
        # There is no column for a status or a source, and one more would break scripts.
        unit = kinds.DENIED if reading.status == kinds.DENIED else row.ratio_unit
        if reading.source != kinds.PERF_EVENT:
            estimated = f"{kinds.ESTIMATED} " * (reading.status == kinds.ESTIMATED)
            unit = f"{unit} ({estimated}from {reading.source})".lstrip()
        ratio = "" if row.ratio is None else f"{row.ratio:.3f}"
        fields += [str(reading.running), f"{reading.percent_running:.2f}", ratio, unit]
        return self._separator.join(map(self._quoted, fields))

    def metric(self, row: MetricRow, at: int | None) -> str:
        fields = [] if at is None else [_stamp(at)]
        if row.target:
            fields.append(row.target.name)
        fields += [""] * (5 if self._has_spread else 4)
        unit = f"{row.unit}  {row.name}".lstrip()
        if row.note:
            unit += f" ({row.status}: {row.note})"
        value = "" if row.value is None else f"{row.value:.6g}" if abs(row.value) < 1 else f"{row.value:.3f}"
        fields += [f"{row.percent_running:.2f}", value, unit]
        return self._separator.join(map(self._quoted, fields))

    def _quoted(self, field: str) -> str:
        if any(special in field for special in (self._separator, '"', "\n", "\r")):
            return '"' + field.replace('"', '""') + '"'
        return field


class Json(Layout):
    def __init__(self) -> None:
        import json

        self._encode = json.JSONEncoder(separators=(", ", " : ")).encode

    def _place(self, row: Row | MetricRow, at: int | None) -> dict[str, object]:
        fields: dict[str, object] = {} if at is None else {"interval": at / 1e9}
        if row.target and row.target.tid < 0:
            fields["cpu"] = str(row.target.cpu)
        elif row.target:
            fields["thread"] = row.target.name
        return fields

    def metric(self, row: MetricRow, at: int | None) -> str:
        fields = self._place(row, at) | {"metric": row.name, "unit": row.unit}
        fields |= {"pcnt-running": round(row.percent_running, 2), "metric-value": row.value}
        fields["metric-unit"] = f"{row.unit}  {row.name}".lstrip()
        return self._encode(fields | {"value": row.value, "status": row.status, "note": row.note})

    def line(self, row: Row, at: int | None) -> str:
        reading, fields = row.reading, self._place(row, at)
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

    def _place(self, row: Row | MetricRow, at: int | None) -> str:
        text = "" if at is None else _stamp(at) + " "
        if row.target:
            name = _printable(row.target.name)
            text += f"{name:<11}" if row.target.tid < 0 else f"{name:>24} "
        return text

    def metric(self, row: MetricRow, at: int | None) -> str:
        if row.value is None:
            figure = (
                f"<{kinds.DENIED}>" if row.status == kinds.DENIED else _ABSENT.get(row.status, _NOT_COUNTED)
            )
        else:
            figure = f"{row.value:.3g}" if 0 < abs(row.value) < 0.1 else f"{row.value:.3f}"
            figure = f"~{figure}" if row.status == kinds.ESTIMATED else figure
        text = f"{self._place(row, at)}{figure:>18} {_printable(row.unit):<4} {_printable(row.name)}"
        return f"{text}  ({row.percent_running:.2f}%)" if row.percent_running < 100 else text

    def line(self, row: Row, at: int | None) -> str:
        reading, text = row.reading, self._place(row, at)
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

    def interval(self, rows: list[Row], at: int, metrics: Sequence[MetricRow] = ()) -> str:
        heading = ""
        if not self._has_heading:
            self._has_heading = True
            target = rows[0].target if rows else None
            place = "" if not target else f"{'CPU':<11}" if target.tid < 0 else f"{'comm-pid':>24} "
            heading = f"#           time {place}            counts unit events\n"
        notes = "".join(f"# {note}\n" for note in self._notes(rows, metrics))
        return heading + self._lines(rows, metrics, at) + notes

    def summary(
        self, rows: list[Row], subject: str, times: list[Times], metrics: Sequence[MetricRow] = ()
    ) -> str:
        runs = f" ({len(times)} runs)" if len(times) > 1 else ""
        text = f"\n Performance counter stats for {_printable(subject)}{runs}:\n\n"
        text += self._lines(rows, (), None)
        if metrics:
            text += "\n" + self._lines([], metrics, None)
        mean, error = mean_and_spread([run.duration_time for run in times])
        if runs:
            spread = f"( +-{100 * error / mean:6.2f}% )"
            text += f"\n{mean / 1e9:18.7f} +- {error / 1e9:.7f} seconds time elapsed  {spread}\n"
        else:
            text += f"\n{mean / 1e9:18.9f} seconds time elapsed\n"
            user, system = times[0].user_time, times[0].system_time
            if user is not None and system is not None:
                text += f"\n{user / 1e9:18.9f} seconds user\n{system / 1e9:18.9f} seconds sys\n"
        notes = "".join(f"# {note}\n" for note in self._notes(rows, metrics))
        return f"{text}\n{notes}\n" if notes else f"{text}\n"

    def _notes(self, rows: list[Row], metrics: Sequence[MetricRow]) -> list[str]:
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
        for metric in metrics:
            note = f"estimated: {metric.note}" if metric.status == kinds.ESTIMATED else metric.note
            if note and (note, metric.name) not in self._noted:
                self._noted.add((note, metric.name))
                names.setdefault(note, []).append(metric.name)
        return [_printable(f"{', '.join(about)}: {note}") for note, about in names.items()]
