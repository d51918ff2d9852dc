// The chosen row's callers, lines and single spans. Each leads to its place on the timeline.

import { change, view } from "page/address.js";
import { button, byId, element, makeClickable } from "page/dom.js";
import { amount, duration, moment, percent, TIME } from "page/format.js";
import { rowsOf, shareOf, spread, sumBy } from "page/intervals.js";
import { NARROW, shortened } from "page/names.js";
import { chosenSlice, range } from "page/scope.js";
import { costOf, describeSlice, viewOfSlice } from "page/slices.js";

/** @import { View } from "page/address.js" */
/** @import { Weights } from "page/tree.js" */
/** @typedef {{label: string, figures: string[], place: () => Partial<View>}} Entry */

const MOST = 8;
const PLACES = 40;

/** Among the intervals with the wanted tags: the one that counted most, and the time in which they counted most.
 * @param {Intervals} table
 * @param {(tag: number) => boolean} isWanted
 * @param {Measure} measure
 * @param {Scope} scope
 */
function busiest(table, isWanted, measure, scope) {
  const amounts = table.amounts[measure.key] ?? table.calls;
  const rows = [...table.tag.keys()].filter(
    (at) => isWanted(table.tag[at]) && scope.lanes[table.lane[at]] && shareOf(table.begin[at], table.length[at], scope),
  );
  const steps = spread(table, rows, amounts, scope, PLACES);
  const step = (scope.to - scope.from) / PLACES;
  const from = scope.from + step * steps.indexOf(Math.max(...steps));
  const heaviest = rows.reduce((best, at) => (amounts[at] > amounts[best] ? at : best), rows[0]);
  return { heaviest, around: { ...range(scope.trace, from - step / 2, from + 1.5 * step), span: "" } };
}

/** @param {Weights} weights
 * @param {Measure} measure
 * @param {Scope} scope
 * @returns {Entry[]}
 */
function callers({ tree, total, marks }, measure, scope) {
  const { names, frame, caller } = tree.data;
  /** @type {Map<number, {sum: number, marks: number, nodes: number[]}>} */
  const groups = new Map();
  let all = 0;
  for (let node = 1; node < tree.size; node++) {
    if (!total[node] || !tree.isOutermost[node] || names[frame[node]] !== view.row) continue;
    const group = groups.get(frame[caller[node]]) ?? { sum: 0, marks: 0, nodes: [] };
    groups.set(frame[caller[node]], group);
    group.sum += total[node];
    group.marks |= marks[node];
    group.nodes.push(node);
    all += total[node];
  }
  /** @param {number[]} nodes */
  const placeOf = (nodes) => {
    const { stacks, slices } = scope.trace;
    const isUnder = new Uint8Array(tree.size);
    for (const node of nodes) isUnder.fill(1, node, tree.next[node]);
    const { heaviest, around } = busiest(stacks, (node) => isUnder[node] === 1, measure, scope);
    const [begin, end] = [stacks.begin[heaviest], stacks.begin[heaviest] + stacks.length[heaviest]];
    const slice = rowsOf(slices, stacks.lane[heaviest]).findLast(
      (at) =>
        slices.names[slices.name[at]] === view.row &&
        slices.begin[at] <= begin &&
        slices.begin[at] + slices.length[at] >= end,
    );
    return slice === undefined ? around : viewOfSlice(scope.trace, slice);
  };
  return [...groups]
    .sort(([, a], [, b]) => b.sum - a.sum)
    .map(([above, group]) => ({
      label: above ? names[above] : "(no caller)",
      figures: [amount(group.sum, measure, group.marks), percent(group.sum / all)],
      place: () => placeOf(group.nodes),
    }));
}

/** @param {Data} data
 * @param {Measure} measure
 * @param {Scope} scope
 * @returns {Entry[]}
 */
function lines(data, measure, scope) {
  const table = scope.trace.lines;
  if (!table) return [];
  const { amounts, marks } = sumBy(table, measure.key, scope, table.tag, data.lines.length);
  const found = [...data.lines.keys()].filter((at) => amounts[at] && data.lines[at].function === view.row);
  const all = found.reduce((sum, at) => sum + amounts[at], 0);
  return found
    .sort((a, b) => amounts[b] - amounts[a])
    .map((at) => ({
      label: data.lines[at].name,
      figures: [amount(amounts[at], measure, marks[at]), percent(amounts[at] / all)],
      place: () => busiest(table, (line) => line === at, measure, scope).around,
    }));
}

/** @param {Data} data
 * @param {Measure} measure
 * @param {Scope} scope
 * @param {(at: number) => number} size
 * @returns {Entry[]}
 */
function largest(data, measure, scope, size) {
  const { slices } = scope.trace;
  const name = slices.names.indexOf(view.row);
  const hasValue = slices.fieldLists.map((fields) => data.by !== "name" && fields.includes(`${data.by} = ${view.row}`));
  /** @type {number[]} */
  const found = [];
  for (let at = 0; at < slices.name.length; at++) {
    const isOfRow = data.by === "name" ? slices.name[at] === name : hasValue[slices.fields[at]];
    if (!isOfRow || !scope.lanes[slices.lane[at]] || !shareOf(slices.begin[at], slices.length[at], scope)) continue;
    if (found.length === MOST && size(at) <= size(found[MOST - 1])) continue;
    found.push(at);
    found.sort((a, b) => size(b) - size(a)).splice(MOST);
  }
  return found.filter(size).map((at) => ({
    label: [`at ${moment(slices.begin[at], slices.begin[at] / 1000)}`, ...slices.fieldLists[slices.fields[at]]].join(
      ", ",
    ),
    figures: [`${slices.unfinished[at] ? "~" : ""}${duration(slices.length[at])}`, costOf(slices, at, measure)],
    place: () => viewOfSlice(scope.trace, at),
  }));
}

/** @param {string} id
 * @param {string[]} headings
 * @param {Entry[]} entries
 * @param {() => void} reveal
 */
function list(id, headings, entries, reveal) {
  const table = element("table");
  table.id = id;
  table
    .createTHead()
    .insertRow()
    .append(...headings.map((text, at) => element("th", text, at ? "" : "text")));
  const body = table.createTBody();
  entries.slice(0, MOST).forEach(({ label, figures, place }, at) => {
    const go = () => {
      change(place());
      reveal();
    };
    const cell = element("td", "", "text");
    cell.title = label;
    cell.append(button(shortened(label, NARROW), `${id} ${at}`, go, "link"));
    body.insertRow().append(cell, ...figures.map((figure) => element("td", figure)));
  });
  for (const row of body.rows) makeClickable(row);
  if (entries.length > MOST) table.createCaption().textContent = `The first ${MOST} of ${entries.length}.`;
  return entries.length ? [table] : [];
}

/** @param {Data} data
 * @param {Scope | null} scope
 */
export function drawChosenSlice(data, scope) {
  const at = scope ? chosenSlice(scope.trace) : -1;
  const card = byId("slice");
  card.hidden = at < 0;
  if (!scope || at < 0) return card.replaceChildren();
  const zoom = button("Zoom to it", "slice zoom", () => change(viewOfSlice(scope.trace, at, 0)));
  card.replaceChildren(...describeSlice(scope.trace, at, data).map((line) => element("span", line)), zoom);
}

/** @param {Data} data
 * @param {Weights} weights
 * @param {Measure} measure
 * @param {Scope | null} scope
 * @param {() => void} reveal
 */
export function drawDetails(data, weights, measure, scope, reveal) {
  byId("details").hidden = !scope || !view.row;
  byId("rows").classList.toggle("with-details", !byId("details").hidden);
  if (!scope || !view.row) return;
  byId("details-name").textContent = view.row;
  const { slices } = scope.trace;
  const { key, label } = measure;
  const cost = (at = 0) => (slices.total[key]?.[at] ?? 0) + (slices.more[key]?.[at] ?? 0);
  const lists = [
    ...list("callers", ["Callers", "total", "share"], callers(weights, measure, scope), reveal),
    ...list("lines", ["Lines", "self", "share"], lines(data, measure, scope), reveal),
    ...list(
      "slowest",
      ["Slowest", "elapsed", "cost"],
      largest(data, measure, scope, (at) => slices.length[at]),
      reveal,
    ),
    ...list(
      "costliest",
      ["Costliest", "elapsed", "cost"],
      key === TIME ? [] : largest(data, measure, scope, cost),
      reveal,
    ),
  ];
  const notes = [
    lists.length ? `Counts are of ${label}.` : `It has no count of ${label} here.`,
    slices.dropped ? "Single spans are from those that the page holds." : "",
    data.traces.length > 1 ? `Lines, spans and places are from ${scope.trace.label}.` : "",
  ];
  byId("details-lists").replaceChildren(...lists, element("p", notes.join(" ").trim(), "hint"));
}
