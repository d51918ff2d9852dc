// The timeline: the chart of the rate, and below it the busiest lanes.

import { change, view } from "page/address.js";
import { sourceOf, threadsWithout } from "page/counted.js";
import { byId, colour, element } from "page/dom.js";
import { amount, TIME, whole } from "page/format.js";
import { rowsOf, sumBy } from "page/intervals.js";
import { Lane, STATE_LABELS, STATES } from "page/lane.js";
import { RateChart } from "page/rates.js";
import { chosenSlice, WHOLE_RANGE } from "page/scope.js";

/** @import { Scene } from "page/lane.js" */

const FIRST_LANES = 10;
const COLOURS = ["ink", "faint", "line", "rate", "alarm", "match", ...STATES];

export class Timeline {
  /** @param {Data} data */
  constructor(data) {
    this.data = data;
    this.chart = new RateChart();
    this.limit = FIRST_LANES;
    const { names, kinds, isCall } = data.tree;
    this.languages = new Map(
      names.flatMap((name, at) => (isCall[at] && kinds[at] !== "span" ? [[name, kinds[at]]] : [])),
    );
    /** @type {Map<LaneData, Lane>} */
    this.made = new Map();
    /** @type {Map<string, number[]>} */
    this.orders = new Map();
    /** @type {Lane[]} */
    this.lanes = [];
    /** @type {Scene | null} */
    this.scene = null;
    this.menu = /** @type {HTMLSelectElement} */ (byId("timeline-trace"));
    const labels = data.traces.map(({ label }) => label);
    this.menu.append(...[`All traces, on the timeline ${labels[0]}`, ...labels].map((text) => element("option", text)));
    this.menu.hidden = labels.length < 2;
    this.menu.onchange = () =>
      change({ ...WHOLE_RANGE, trace: String(this.menu.selectedIndex || ""), threads: "", span: "" });
    byId("timeline-more").onclick = () => {
      this.limit = this.lanes.length < this.available().length ? 4 * this.limit : FIRST_LANES;
      if (this.scene) this.draw(this.scene.measure, this.scene.scope);
    };
  }

  available() {
    const trace = this.scene?.scope.trace;
    if (!trace) return [];
    const tables = [trace.rates, trace.states, trace.slices];
    return [...trace.lanes.keys()].filter((at) => tables.some((table) => rowsOf(table, at).length));
  }

  /** Each lane's count, and an order of lanes: by that count, then by time on a CPU, in spans, and events.
   * @param {Scope} scope
   * @param {Measure} measure
   */
  rank(scope, measure) {
    const { rates, states, lanes } = scope.trace;
    const all = { ...scope, lanes: new Uint8Array(lanes.length).fill(1) };
    const { table } = sourceOf(scope.trace, measure.key);
    const counts = sumBy(table, measure.key, all, table.lane, lanes.length);
    const sums = [
      () => counts,
      () => sumBy(states, TIME, all, states.lane, lanes.length, 0),
      () => sumBy(rates, TIME, all, rates.lane, lanes.length),
      () => sumBy(rates, null, all, rates.lane, lanes.length),
    ];
    /** @type {Float64Array[]} */
    const keys = [];
    /** @type {(a: number, b: number) => number} */
    const compare = (a, b) => {
      for (const [at, sum] of sums.entries()) {
        keys[at] ??= sum().amounts;
        if (keys[at][a] !== keys[at][b]) return keys[at][b] - keys[at][a];
      }
      return a - b;
    };
    return { counts, compare };
  }

  /** Choose the lanes that are busiest in the range. They are sorted by the whole trace, so a zoom does not move them.
   * @param {Scope} scope
   * @param {Measure} measure
   */
  choose(scope, measure) {
    const { trace } = scope;
    const key = `${this.data.traces.indexOf(trace)} ${measure.key}`;
    const order =
      this.orders.get(key) ??
      this.available().sort(this.rank({ ...scope, from: 0, to: trace.length }, measure).compare);
    this.orders.set(key, order);
    const { counts, compare } = this.rank(scope, measure);
    const isWanted = (at = 0) => (scope.hasThreads && scope.lanes[at]) || at === trace.slices.lane[chosenSlice(trace)];
    const available = this.available().sort(compare);
    const [threads, cpus] = ["thread", "cpu"].map((kind) =>
      available.filter((at) => trace.lanes[at].kind === kind).filter((at, place) => place < this.limit || isWanted(at)),
    );
    threads.sort((a, b) => Number(!a) - Number(!b) || order.indexOf(a) - order.indexOf(b));
    cpus.sort((a, b) => trace.lanes[a].number - trace.lanes[b].number);
    return [...threads, ...cpus].map((at) => {
      const lane = this.made.get(trace.lanes[at]) ?? new Lane(this.data, trace, at);
      this.made.set(trace.lanes[at], lane);
      const isCounted = counts.amounts[at] > 0;
      lane.figure.textContent = isCounted ? amount(counts.amounts[at], measure, counts.marks[at]) : "";
      return lane;
    });
  }

  /** @param {Scope} scope */
  explain({ trace, from, to }) {
    const { slices, states, start, epoch } = trace;
    const [begin, end] = [from, to].map((ns) => BigInt(epoch) + BigInt(Math.round(ns)));
    const closer = to - from < trace.length ? `--begin ${begin} --end ${end}` : "--begin and --end.";
    const kept = slices.begin.length;
    byId("timeline-start").textContent = `0 is ${start}.`;
    byId("timeline-limit").hidden = !slices.dropped;
    byId("timeline-limit").textContent =
      `The page holds the longest and costliest ${whole(kept)} of ${whole(kept + slices.dropped)} spans and calls. ` +
      `The row with a broken edge has the sums of all. For more detail, write a page with ${closer}`;
    const items = (states.begin.length ? STATES : []).map((state, at) => {
      const item = element("span", STATE_LABELS[at]);
      item.style.setProperty("--swatch", `var(--${state})`);
      return item;
    });
    byId("timeline-legend").replaceChildren(...items);
  }

  /** @param {Measure} measure
   * @param {Scope | null} scope
   */
  draw(measure, scope) {
    const [list, more, empty] = [byId("lanes"), byId("timeline-more"), byId("timeline-empty")];
    empty.hidden = scope !== null;
    empty.textContent = this.data.advice.timeline;
    for (const id of ["timeline", "timeline-tools", "timeline-foot"]) byId(id).hidden = !scope;
    if (!scope) return;
    this.menu.selectedIndex = Number(view.trace) - 1 in this.data.traces ? Number(view.trace) : 0;
    const style = getComputedStyle(list);
    const gutter = Number.parseInt(style.getPropertyValue("--gutter"), 10);
    const colours = Object.fromEntries(COLOURS.map((name) => [name, colour(name)]));
    const width = Math.max(1, list.clientWidth - gutter);
    const scene = { scope, measure, width, colours, languages: this.languages, font: `12px ${style.fontFamily}` };
    this.scene = scene;
    const lanes = this.choose(scope, measure);
    this.chart.draw(scope, measure, gutter, threadsWithout(this.data, scope, measure));
    if (lanes.length !== this.lanes.length || lanes.some((lane, at) => lane !== this.lanes[at])) {
      list.replaceChildren(...lanes.map(({ node }) => node));
    }
    this.lanes = lanes;
    const highest = Math.max(...lanes.map((lane) => lane.prepare(scene)));
    for (const lane of lanes) lane.draw(scene, highest);
    const available = this.available().length;
    more.hidden = lanes.length === available && this.limit === FIRST_LANES;
    more.textContent =
      lanes.length < available ? `Show more of the ${whole(available)} lanes` : "Show only the busiest";
    this.explain(scope);
  }

  /** Scroll to the chosen slice, or else to the timeline. */
  reveal() {
    byId("timeline-section").scrollIntoView({ block: "nearest" });
    if (!this.scene) return;
    const { trace } = this.scene.scope;
    const slice = chosenSlice(trace);
    const lane = this.lanes.find(({ index }) => index === trace.slices.lane[slice]);
    if (!lane) return;
    const list = byId("lanes");
    const top = lane.canvas.getBoundingClientRect().top + lane.topOf(slice) - list.getBoundingClientRect().top;
    if (top < 0 || top > list.clientHeight - 20) list.scrollTop += top - list.clientHeight / 2;
    lane.canvas.focus({ preventScroll: true });
  }
}
