"""Print rows in perf stat's three layouts: a table, separated values, and JSON lines."""

from __future__ import annotations

from pmutrace.counting import kinds
from pmutrace.counting.readings import TOO_LOW
from pmutrace.counting.rows import MetricRow, Row, Times, mean_and_spread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

# Scripts know only perf's two texts for a missing value.
_ABSENT = {kinds.UNSUPPORTED: "<not supported>"}
_NOT_COUNTED = "<not counted>"
_PLACE_WIDTHS = {"cache": 16, "cluster": 16}  # Other names of CPUs fit in 11 columns.


def _stamp(ns: int) -> str:
    return f"{ns // 10**9:6}.{ns % 10**9:09}"


def _printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def _escaped(name: str) -> str:
    """Escape a name, so that a terminal sees no control codes in it and a spreadsheet sees no formula."""
    return "'" + _printable(name) if name.lstrip().startswith(("=", "+", "-", "@")) else _printable(name)


def _place_fields(row: Row | MetricRow) -> list[str]:
    fields = [_escaped(row.target.name)] if row.target else []
    return fields if row.cpus is None else [*fields, str(row.cpus)]


def _count(row: Row) -> str:
    value, scale = row.reading.value, row.reading.scale
    if value is None:
        return _ABSENT.get(row.reading.status, _NOT_COUNTED)
    return str(value) if scale == 1 else f"{value * scale:.2f}"


def is_metric(row: Row) -> bool:
    """Whether it has a ratio that perf counts as a metric. Rates are not."""
    return row.ratio is not None and not row.ratio_unit.endswith(("/sec", "CPUs utilized"))


def _ratios(rows: list[Row]) -> list[MetricRow]:
    found = []
    for row in rows:
        if is_metric(row):
            is_share = row.ratio_unit.startswith("of ")
            metric = MetricRow(f"{row.name} {row.ratio_unit}" if is_share else row.ratio_unit, "", row.target)
            metric.value, metric.status = row.ratio, row.reading.status
            metric.cgroup, metric.cpus = row.cgroup, row.cpus
            found.append(metric)
    return found


def _figure(row: MetricRow | None) -> str:
    if row is None:
        return ""
    if row.value is None:
        return f"<{kinds.DENIED}>" if row.status == kinds.DENIED else _ABSENT.get(row.status, _NOT_COUNTED)
    figure = f"{row.value:.3g}" if 0 < abs(row.value) < 0.1 else f"{row.value:.3f}"
    return f"~{figure}" if row.status == kinds.ESTIMATED else figure


class Layout:
    """The base class of the layouts. `at` is the end of an interval, in ns from the start, or None."""

    metric_only = False  # Print one line for each CPU or thread, with a column for each metric or ratio.
    _has_heading = False

    def interval(self, rows: list[Row], at: int, metrics: Sequence[MetricRow] = ()) -> str:
        return self._lines(rows, metrics, at)

    def summary(
        self, rows: list[Row], subject: str, times: list[Times], metrics: Sequence[MetricRow] = ()
    ) -> str:
        return self._lines(rows, metrics, None)

    def _lines(self, rows: list[Row], metrics: Sequence[MetricRow], at: int | None) -> str:
        if self.metric_only:
            lines = self._metric_lines([*_ratios(rows), *metrics], at)
        else:
            lines = [*(self.line(row, at) for row in rows), *(self.metric(row, at) for row in metrics)]
        return "".join(f"{line}\n" for line in lines)

    def _metric_lines(self, metrics: list[MetricRow], at: int | None) -> list[str]:
        places: dict[object, dict[str, MetricRow]] = {}
        for row in metrics:
            place = row.target and row.target.name, row.cgroup
            places.setdefault(place, {})[f"{row.unit}  {row.name}".strip()] = row
        titles = list(dict.fromkeys(title for found in places.values() for title in found))
        lines = []
        for found in places.values():
            first = next(iter(found.values()))
            heading, line = self.metric_columns(first, {title: found.get(title) for title in titles}, at)
            lines += [line] if self._has_heading or not heading else [heading, line]
            self._has_heading = True
        return lines

    def metric_columns(
        self, first: MetricRow, columns: dict[str, MetricRow | None], at: int | None
    ) -> tuple[str, str]:
        """For --metric-only, the heading and the line of one CPU or thread."""
        raise NotImplementedError

    def forget_heading(self) -> None:
        self._has_heading = False

    def metric(self, row: MetricRow, at: int | None) -> str:
        raise NotImplementedError

    def line(self, row: Row, at: int | None) -> str:
        raise NotImplementedError


class Separated(Layout):
    def __init__(self, separator: str, names_summary: bool = False) -> None:
        self._separator = separator
        self._untimed = [f"{'summary':>16}"] if names_summary else []
        self._has_spread = False

    def _place(self, row: Row | MetricRow, at: int | None) -> list[str]:
        return [*(self._untimed if at is None else [_stamp(at)]), *_place_fields(row)]

    def metric_columns(
        self, first: MetricRow, columns: dict[str, MetricRow | None], at: int | None
    ) -> tuple[str, str]:
        place = self._place(first, at) + ([] if first.cgroup is None else [_escaped(first.cgroup)])
        heading = [""] * len(place) + list(map(_escaped, columns))
        fields = place + [_figure(row).lstrip("~") for row in columns.values()]
        return self._separator.join(map(self._quoted, heading)), self._separator.join(
            map(self._quoted, fields)
        )

    def line(self, row: Row, at: int | None) -> str:
        reading = row.reading
        fields = [*self._place(row, at), _count(row), reading.unit, _escaped(row.name)]
        if row.cgroup is not None:
            fields.append(_escaped(row.cgroup))
        if row.spread is not None:
            self._has_spread = True
            fields.append(f"{row.spread:.2f}%")
        # There is no column for a status or a source, and one more would break scripts.
        unit = kinds.DENIED if reading.status == kinds.DENIED else row.ratio_unit
        if reading.source != kinds.PERF_EVENT:
            origin = f"from {reading.source}"
            if reading.status == kinds.ESTIMATED:
                origin = f"{kinds.ESTIMATED} {origin}"
            unit = f"{unit} ({origin})".lstrip()
        if TOO_LOW in reading.note:
            unit = f"{unit} ({reading.note[reading.note.index(TOO_LOW) :]})".lstrip()
        ratio = "" if row.ratio is None else f"{row.ratio:.3f}"
        fields += [str(reading.running), f"{reading.percent_running:.2f}", ratio, unit]
        return self._separator.join(map(self._quoted, fields))

    def metric(self, row: MetricRow, at: int | None) -> str:
        fields = [*self._place(row, at), "", "", ""]
        if row.cgroup is not None:
            fields.append(_escaped(row.cgroup))
        fields += [""] * (2 if self._has_spread else 1)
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
        if row.target:
            fields[row.target.kind] = str(row.target.cpu) if row.target.kind == "cpu" else row.target.name
        if row.cpus is not None:
            fields["aggregate-number"] = row.cpus
        if row.cgroup is not None:
            fields["cgroup"] = row.cgroup
        return fields

    def metric_columns(
        self, first: MetricRow, columns: dict[str, MetricRow | None], at: int | None
    ) -> tuple[str, str]:
        values = {title: _figure(row).lstrip("~") for title, row in columns.items()}
        return "", self._encode(self._place(first, at) | values)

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
    def __init__(self, thousands: str, lists_runs: bool = False) -> None:
        self._thousands, self._lists_runs = thousands, lists_runs
        self._noted: set[tuple[str, str]] = set()

    def _place(self, row: Row | MetricRow, at: int | None) -> str:
        text = "" if at is None else _stamp(at) + " "
        if row.target:
            name = _printable(row.target.name)
            width = _PLACE_WIDTHS.get(row.target.kind, 11)
            text += f"{name:<{width}}" if row.target.tid < 0 else f"{name:>24} "
        return text if row.cpus is None else f"{text} {row.cpus:8} "

    def metric_columns(
        self, first: MetricRow, columns: dict[str, MetricRow | None], at: int | None
    ) -> tuple[str, str]:
        line = self._place(first, at) + (f"{_printable(first.cgroup):<24}" if first.cgroup else "")
        heading = " " * len(line)
        for title, row in columns.items():
            heading += f"  {_printable(title):>18}"
            line += f"  {_figure(row):>{max(18, len(title))}}"
        return heading, line

    def metric(self, row: MetricRow, at: int | None) -> str:
        text = f"{self._place(row, at)}{_figure(row):>18} {_printable(row.unit):<4} {_printable(row.name)}"
        if row.cgroup:
            text += f"  {_printable(row.cgroup)}"
        return f"{text}  ({row.percent_running:.2f}%)" if row.percent_running < 100 else text

    def line(self, row: Row, at: int | None) -> str:
        reading, text = row.reading, self._place(row, at)
        count = f"<{kinds.DENIED}>" if reading.status == kinds.DENIED else _count(row)
        if reading.value is not None and self._thousands:
            whole, point, fraction = count.partition(".")
            count = f"{int(whole):,}".replace(",", self._thousands) + point + fraction
        text += f"{count:>18} {reading.unit:<4} {_printable(row.name):<32} "
        if row.cgroup:
            text += f"{_printable(row.cgroup)} "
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
        if not (self._has_heading or self.metric_only):
            self._has_heading = True
            target = rows[0].target if rows else None
            place = "" if not target else f"{'CPU':<11}" if target.tid < 0 else f"{'comm-pid':>24} "
            if target and rows[0].cpus is not None:
                place = f"{target.kind:<{_PLACE_WIDTHS.get(target.kind, 11)}} {'cpus':>8} "
            heading = f"#           time {place}            counts unit events\n"
        notes = "".join(f"# {note}\n" for note in self._notes(rows, metrics))
        return heading + self._lines(rows, metrics, at) + notes

    def summary(
        self, rows: list[Row], subject: str, times: list[Times], metrics: Sequence[MetricRow] = ()
    ) -> str:
        runs = f" ({len(times)} runs)" if len(times) > 1 else ""
        text = f"\n Performance counter stats for {_printable(subject)}{runs}:\n\n"
        self.forget_heading()
        if self.metric_only or not metrics:
            text += self._lines(rows, metrics, None)
        else:
            text += self._lines(rows, (), None) + "\n" + self._lines([], metrics, None)
        mean, error = mean_and_spread([run.duration_time for run in times])
        if runs and self._lists_runs:
            text += f"\n{'':9}# Table of individual measurements:\n"
            for took in (run.duration_time for run in times):
                bar = "#" * (1 + min(int(100 * abs(took - mean) / took / 5), 20))
                text += f"{took / 1e9:18.7f} ({(took - mean) / 1e9:+.7f}) {bar}\n"
            text += f"\n{'':9}# Final result:"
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
        """The notes that were not shown yet. Each comes once, after the names of its counters."""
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
