// Sum intervals within a range of time. One that crosses an edge is split by time, which is an estimate.

import { isAllZero } from "page/data.js";

export const INEXACT = 1;
export const ESTIMATED = 2;

/** How much of an interval lies in a range. A point at the range's end belongs to what follows, if anything does.
 * @param {number} begin
 * @param {number} length
 * @param {Scope} scope
 */
export function shareOf(begin, length, { from, to, trace }) {
  if (!length) return Number(begin >= from && (begin < to || (begin === to && to === trace.length)));
  return Math.max(0, Math.min(begin + length, to) - Math.max(begin, from)) / length;
}

/** One lane's rows in a range: `all` of them, those that lie `whole` in it, and those that are `split` by its edges.
 * @typedef {{all: Uint32Array, whole: Uint32Array, split: Uint32Array}} Rows
 * @typedef {{from: number, to: number, byLane: Rows[]}} Cut
 */

/** Every part of the page asks for the same range, so the last cut of each table is kept.
 * @type {WeakMap<Intervals, Cut>} */
const cuts = new WeakMap();

/** @param {Intervals} table
 * @param {Scope} scope
 */
function cut(table, scope) {
  const { from, to } = scope;
  const last = cuts.get(table);
  if (last?.from === from && last.to === to) return last;
  const made = { from, to, byLane: scope.trace.lanes.map((_, lane) => cutLane(table, rowsOf(table, lane), scope)) };
  cuts.set(table, made);
  return made;
}

/** @param {Intervals} table
 * @param {number[]} rows
 * @param {Scope} scope
 * @returns {Rows}
 */
function cutLane({ begin, length }, rows, scope) {
  const [all, atEdge] = [new Uint32Array(rows.length), new Uint32Array(rows.length)];
  const { inside, touching } = sortOut(begin, length, rows, scope.from, scope.to, all, atEdge);
  let count = inside;
  const split = [];
  for (const row of atEdge.subarray(0, touching)) {
    const share = shareOf(begin[row], length[row], scope);
    if (share === 1) all[count++] = row;
    else if (share > 0) split.push(row);
  }
  all.set(split, count);
  const end = count + split.length;
  return { all: all.subarray(0, end), whole: all.subarray(0, count), split: all.subarray(count, end) };
}

/** List the rows that are well inside a range, and those that touch its edges. Return how many there are of each.
 *
 * This loop and that of `addRows` run over a whole table. They have no branch that is first taken in a zoom, since the
 * browser would then have to compile them again while the reader waits.
 * @param {Float64Array} begin
 * @param {Float64Array} length
 * @param {number[]} rows
 * @param {number} from
 * @param {number} to
 * @param {Uint32Array} insideRows
 * @param {Uint32Array} touchingRows
 */
function sortOut(begin, length, rows, from, to, insideRows, touchingRows) {
  const counts = { inside: 0, touching: 0 };
  for (let at = 0; at < rows.length; at++) {
    const row = rows[at];
    const end = begin[row] + length[row];
    const isInside = Number(begin[row] >= from) & Number(end < to);
    const overlaps = Number(begin[row] <= to) & Number(end >= from);
    insideRows[counts.inside] = row;
    touchingRows[counts.touching] = row;
    counts.inside += isInside;
    counts.touching += overlaps - isInside;
  }
  return counts;
}

/** @param {Float64Array} sums
 * @param {Float64Array} keys
 * @param {Float64Array} amounts
 * @param {Uint32Array} rows
 */
function addRows(sums, keys, amounts, rows) {
  for (let at = 0; at < rows.length; at++) sums[keys[rows[at]] | 0] += amounts[rows[at]];
}

/** The rows of one lane that lie in the scope's range.
 * @param {Intervals} table
 * @param {Scope} scope
 * @param {number} lane
 */
export const rowsIn = (table, scope, lane) => cut(table, scope).byLane[lane].all;

/** @param {Intervals} table
 * @param {string | null} measure null for the number of calls
 * @param {Scope} scope
 * @param {Float64Array} keys the table's lanes or its tags
 * @param {number} size
 * @returns {Sums}
 */
export function sumBy(table, measure, scope, keys, size, onlyTag = -1) {
  const [sums, marks] = [new Float64Array(size), new Uint8Array(size)];
  const amounts = measure === null ? table.calls : table.amounts[measure];
  const inexact = measure === null ? null : table.inexact[measure];
  const withTag = (/** @type {Uint32Array} */ rows) =>
    onlyTag < 0 ? rows : rows.filter((row) => table.tag[row] === onlyTag);
  for (const { all, whole, split } of cut(table, scope).byLane.filter((_, lane) => amounts && scope.lanes[lane])) {
    if (!isAllZero(amounts)) addRows(sums, keys, amounts, withTag(whole));
    for (const row of withTag(split)) {
      sums[keys[row]] += shareOf(table.begin[row], table.length[row], scope) * amounts[row];
      if (amounts[row]) marks[keys[row]] |= ESTIMATED;
    }
    if (!inexact || isAllZero(inexact)) continue;
    for (const row of withTag(all)) if (inexact[row]) marks[keys[row]] |= INEXACT;
  }
  return { amounts: sums, marks };
}

/** Spread some intervals' amounts over equal steps of a range.
 * @param {Intervals} table
 * @param {ArrayLike<number>} rows
 * @param {Float64Array | undefined} amounts
 * @param {Scope} scope
 * @param {number} count
 */
export function spread(table, rows, amounts, { from, to }, count) {
  const steps = new Float64Array(count);
  const perNs = count / (to - from);
  if (!amounts || isAllZero(amounts)) return steps;
  for (let at = 0; at < rows.length; at++) {
    const row = rows[at];
    if (!amounts[row]) continue;
    const left = (table.begin[row] - from) * perNs;
    const right = left + table.length[row] * perNs;
    if (right < 0 || left > count + 1e-6) continue;
    if (left >= 0 && (left | 0) === (right | 0)) steps[Math.min(count - 1, left | 0)] += amounts[row];
    else if (left < right) {
      const density = amounts[row] / (right - left);
      for (let step = Math.max(0, Math.floor(left)); step < right && step < count; step++) {
        steps[step] += density * (Math.min(right, step + 1) - Math.max(left, step));
      }
    }
  }
  return steps;
}

/** For equal steps of a range, the key that has most of the amount, or 0. One more 0 ends the result.
 * This is a weighted majority vote in one pass, so the answer is sure only where one key has over half.
 * @param {Intervals} table
 * @param {Uint32Array} rows
 * @param {Float64Array | undefined} amounts
 * @param {Float64Array} keys by tag
 * @param {Scope} scope
 * @param {number} count
 */
export function majorities({ begin, length, tag }, rows, amounts, keys, { from, to }, count) {
  const [leaders, leads] = [new Uint32Array(count + 1), new Float64Array(count)];
  if (!amounts) return leaders;
  const perNs = count / (to - from);
  for (let at = 0; at < rows.length; at++) {
    const row = rows[at];
    if (!amounts[row]) continue;
    const left = (begin[row] - from) * perNs;
    const right = left + length[row] * perNs;
    const key = keys[tag[row] | 0] | 0;
    const weight = amounts[row] / Math.max(1, right - left);
    const last = Math.min(count - 1, right) | 0;
    for (let step = Math.max(0, left) | 0; step <= last; step++) {
      const lead = leads[step] + (leaders[step] === key ? weight : -weight);
      if (lead < 0) leaders[step] = key;
      leads[step] = Math.abs(lead);
    }
  }
  return leaders;
}

/** The median time between two neighbouring samples of one lane. It is 0 if no lane has two.
 * @param {Intervals} table
 * @param {Float64Array} amounts
 * @param {number} lanes
 */
function usualGap(table, amounts, lanes) {
  const gaps = [];
  for (let lane = 0; lane < lanes; lane++) {
    const rows = rowsOf(table, lane).filter((row) => amounts[row]);
    const times = Float64Array.from(rows, (row) => table.begin[row]).sort();
    for (let at = 1; at < times.length; at++) gaps.push(times[at] - times[at - 1]);
  }
  return Float64Array.from(gaps).sort()[gaps.length >> 1] ?? 0;
}

/** @type {WeakMap<Float64Array, number>} */
const gapsInTraces = new WeakMap();

/** How many steps to draw a rate in. Samples are points in time, so each step must be wide enough for several.
 * The gap is that of the whole trace. A thread's own gaps can be long sleeps, which must stay empty.
 * @param {Intervals} table
 * @param {Measure} measure
 * @param {Scope} scope
 * @param {number} pixels
 */
export function stepsFor(table, measure, { trace, from, to }, pixels) {
  const amounts = table.amounts[measure.key];
  if (!measure.isSampled || !amounts) return Math.max(1, Math.floor(pixels));
  const gap = gapsInTraces.get(amounts) ?? usualGap(table, amounts, trace.lanes.length);
  gapsInTraces.set(amounts, gap);
  return Math.max(1, Math.floor(Math.min(pixels, (to - from) / (5 * gap || 1))));
}

/** @type {WeakMap<object, number[][]>} */
const indexes = new WeakMap();

/** The rows of each lane.
 * @param {{lane: Float64Array}} table
 * @param {number} lane
 */
export function rowsOf(table, lane) {
  let index = indexes.get(table);
  if (!index) {
    index = [];
    for (let row = 0; row < table.lane.length; row++) {
      index[table.lane[row]] ??= [];
      index[table.lane[row]].push(row);
    }
    indexes.set(table, index);
  }
  return index[lane] ?? [];
}
