// The chart of a counter's rate, with the timeline's axis.

import { countedSteps, NO_COUNT, sourceOf } from "page/counted.js";
import { byId, colour } from "page/dom.js";
import { compact, counted, moment, rate, TIME } from "page/format.js";
import { rowsIn, rowsOf, spread, stepsFor } from "page/intervals.js";

const HEIGHT = 118;
const STEP_PIXELS = 2;

/** @param {Uint32Array[]} lists */
function joined(lists) {
  const all = new Uint32Array(lists.reduce((count, list) => count + list.length, 0));
  let count = 0;
  for (const list of lists) {
    all.set(list, count);
    count += list.length;
  }
  return all;
}

export class RateChart {
  constructor() {
    this.area = byId("rates");
    /** @type {import("uplot") | null} */
    this.plot = null;
    this.look = "";
    this.who = "";
    this.perNs = new Float64Array(1);
    this.marks = new Float64Array(1);
    this.isCounted = new Uint8Array(1);
    this.range = [0, 1];
  }

  /** @param {number} gutter
   * @param {Measure} measure
   */
  create(gutter, measure) {
    const axis = {
      stroke: colour("faint"),
      font: `11px ${getComputedStyle(document.body).fontFamily}`,
      grid: { stroke: colour("line"), width: 1 },
      ticks: { show: false },
    };
    const stepped = { paths: uPlot.paths.stepped?.({ align: 1 }), points: { show: false } };
    /** @type {import("uplot").Options} */
    const options = {
      width: this.area.clientWidth,
      height: HEIGHT,
      padding: [8, 0, 0, 0],
      legend: { show: false },
      cursor: { show: false },
      scales: {
        x: { time: false, range: () => [this.range[0], this.range[1]] },
        y: { range: (_plot, _least, most) => [0, most || 1] },
      },
      series: [
        {},
        { ...stepped, stroke: colour("accent"), fill: colour("wash"), width: 1 },
        { ...stepped, stroke: colour("alarm"), width: 4 },
      ],
      axes: [
        {
          ...axis,
          size: 22,
          gap: 4,
          space: 110,
          values: (plot, ticks, _axis, _space, step) =>
            ticks.map((ns) => {
              const text = moment(ns, Number.isInteger(Math.log10(step / 2.5)) ? step / 10 : step, this.range[1]);
              const isCut = plot.valToPos(ns, "x") + 3.5 * text.length > plot.width - gutter;
              return isCut ? "" : text;
            }),
        },
        {
          ...axis,
          size: gutter,
          space: 24,
          values: (_plot, ticks) => ticks.map((value) => `${compact(value)}${measure.isTime ? "%" : "/s"}`),
        },
      ],
    };
    this.plot?.destroy();
    this.plot = new uPlot(options, [[], [], []], this.area);
  }

  /** @param {Scope} scope
   * @param {Measure} measure
   * @param {number} gutter
   * @param {number} lacking how many threads have no count
   */
  draw(scope, measure, gutter, lacking) {
    const { lanes } = scope.trace;
    const rates = sourceOf(scope.trace, measure.key).table;
    const hasThreads = lanes.some((lane, at) => lane.kind === "thread" && rowsOf(rates, at).length);
    const summed = [...lanes.keys()].filter((at) => (hasThreads ? scope.lanes[at] : lanes[at].kind === "cpu"));
    const rows = joined(summed.map((at) => rowsIn(rates, scope, at)));
    const count = stepsFor(rates, measure, scope, (this.area.clientWidth - gutter) / STEP_PIXELS);
    const step = (scope.to - scope.from) / count;
    this.perNs = spread(rates, rows, rates.amounts[measure.key], scope, count).map((sum) => sum / step);
    this.marks = spread(rates, rows, rates.inexact[measure.key], scope, count);
    this.isCounted = countedSteps(scope, measure, summed, count);
    this.range = [scope.from, scope.to];
    this.who = !hasThreads ? "all CPUs" : scope.hasThreads ? "the selected threads" : "all threads";
    if (hasThreads && lacking) this.who += `, without ${counted(lacking, "thread")} for which it was not read`;

    const look = [gutter, this.area.clientWidth, measure.isTime, colour("accent")].join();
    if (look !== this.look) this.create(gutter, measure);
    this.look = look;
    const edges = Array.from({ length: count + 1 }, (_, at) => Math.min(at, count - 1));
    this.plot?.batch(() =>
      this.plot?.setData([
        edges.map((_, at) => scope.from + at * step),
        edges.map((at) => (this.isCounted[at] ? this.perNs[at] * (measure.isTime ? 100 : 1e9) : null)),
        edges.map((at) => (this.marks[at] || this.marks[at - 1] ? 0 : null)),
      ]),
    );
    const what = measure.key === TIME ? "time in spans and calls" : measure.label;
    const warning = this.marks.some(Boolean) ? " (inexact where red)" : "";
    byId("rates-title").textContent = this.isCounted.includes(1)
      ? `${what}${measure.isTime ? ", as a share of elapsed time" : " per second"}, ${this.who}${warning}`
      : `${what}: ${NO_COUNT}`;
  }

  /** @param {number} across from 0 to 1
   * @param {Measure} measure
   */
  describe(across, measure) {
    const at = Math.min(this.perNs.length - 1, Math.floor(across * this.perNs.length));
    if (!this.isCounted[at]) return [this.who, NO_COUNT];
    return [this.who, `${this.marks[at] ? "~" : ""}${rate(this.perNs[at], measure)}`];
  }
}
