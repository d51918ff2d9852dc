// Put the page's parts together, and draw them whenever the view changes.

import { change, follow, view } from "page/address.js";
import { load } from "page/data.js";
import { drawChosenSlice, drawDetails } from "page/details.js";
import { button, byId, choice, keepingFocus } from "page/dom.js";
import { Flame } from "page/flame.js";
import { counted, duration, moment } from "page/format.js";
import { listen } from "page/gestures.js";
import { NARROW, shortened } from "page/names.js";
import { scopeOf, WHOLE_RANGE } from "page/scope.js";
import { Table } from "page/table.js";
import { Timeline } from "page/timeline.js";
import { hideTip } from "page/tip.js";
import { Tree } from "page/tree.js";

/** @import { View } from "page/address.js" */

/** What Esc clears, one step at a time.
 * @type {Partial<View>[]} */
const CLEARED = [{ find: "" }, { filter: "" }, { frame: "", row: "", span: "" }, WHOLE_RANGE, { threads: "" }];

const WHEEL_PAUSE_MS = 80;

const data = await load();
const tree = new Tree(data.tree);
/** The page opens on a counter that has something to show. */
const first =
  data.measures.find(({ key }) => data.tree.own[key].some(Boolean) || data.tree.before?.[key].some(Boolean)) ??
  data.measures.find(({ key }) => data.traces.some(({ rates }) => rates.amounts[key]?.some(Boolean))) ??
  data.measures[0];
const [timeline, flame, table] = [new Timeline(data), new Flame(data), new Table(data, tree)];

/** What narrows the page, as buttons that undo it.
 * @param {Scope | null} scope
 */
function drawSelection(scope) {
  /** @type {[string, Partial<View>][]} */
  const parts = [];
  if (scope && (scope.from > 0 || scope.to < scope.trace.length)) {
    const [from, to] = [scope.from, scope.to].map((ns) => moment(ns, (scope.to - scope.from) / 100, scope.to));
    parts.push([`${from} to ${to} (${duration(scope.to - scope.from)})`, WHOLE_RANGE]);
  }
  if (scope?.hasThreads) {
    const lanes = scope.trace.lanes.filter((_, at) => scope.lanes[at]);
    parts.push([lanes.length > 1 ? counted(lanes.length, "thread") : lanes[0].name, { threads: "" }]);
  }
  if (view.row) parts.push([view.row, { row: "", span: "", frame: "" }]);
  const chips = parts.map(([label, cleared]) => {
    const chip = button(shortened(label, NARROW), `selection ${Object.keys(cleared)}`, () => change(cleared), "chip");
    chip.setAttribute("aria-label", `Clear ${label}`);
    return chip;
  });
  byId("selection").replaceChildren(...chips);
  // With several traces, a selection is in one of them.
  byId("selection-trace").textContent = scope?.isNarrowed && data.traces.length > 1 ? `in ${scope.trace.label}` : "";
}

let later = 0;

/** While the wheel turns, only the timeline follows, and the rest when it stops. */
function draw(gesture = "") {
  const { measures } = data;
  const measure = measures.find(({ label }) => label === view.counter) ?? first;
  const scope = scopeOf(data);
  const drawRest = () => {
    const weights = tree.weigh(measure.key, scope, view.width === "old");
    const labels = measures.map(({ label }) => label);
    const choose = (at = 0) => change({ counter: labels[at], sort: "", rising: "" });
    flame.draw(weights, measure, scope?.isNarrowed ?? false);
    table.draw(measure, scope);
    drawChosenSlice(data, scope);
    drawDetails(data, weights, measure, scope, () => timeline.reveal());
    choice(byId("counters"), labels, measures.indexOf(measure), choose);
  };
  hideTip();
  clearTimeout(later);
  keepingFocus(() => {
    timeline.draw(measure, scope);
    if (gesture === "wheel") later = setTimeout(() => keepingFocus(drawRest), WHEEL_PAUSE_MS);
    else drawRest();
    drawSelection(scope);
  });
}

listen(timeline);
byId("details-close").onclick = () => change({ row: "", span: "" });
addEventListener("keydown", (event) => {
  if (event.key !== "Escape") return;
  event.preventDefault();
  const isSet = (/** @type {string} */ key) => view[/** @type {keyof View} */ (key)];
  change(CLEARED.find((keys) => Object.keys(keys).some(isSet)) ?? {});
});
matchMedia("(prefers-color-scheme: dark)").onchange = () => draw();
follow(draw);
let width = document.body.clientWidth;
new ResizeObserver(() => {
  if (width !== document.body.clientWidth) requestAnimationFrame(() => draw());
  width = document.body.clientWidth;
}).observe(document.body);
byId("main").removeAttribute("aria-busy");
performance.mark("usable");
