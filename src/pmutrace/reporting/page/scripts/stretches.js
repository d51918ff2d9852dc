// Sum stretches within a range of time. One that crosses the edge gives its share, which is an estimate.

export const INEXACT = 1;
export const ESTIMATED = 2;

/** How much of a stretch lies in a range. A point at the range's end belongs to what follows, if anything does.
 * @param {number} begin
 * @param {number} length
 * @param {Scope} scope
 */
export function shareOf(begin, length, { from, to, trace }) {
  if (!length) return Number(begin >= from && (begin < to || (begin === to && to === trace.length)));
  return Math.max(0, Math.min(begin + length, to) - Math.max(begin, from)) / length;
}

/** The stretches in a range, by lane, with the share of each.
 * @typedef {{from: number, to: number, byLane: Uint32Array[], shares: Float64Array}} Cut
 */

/** Every part of the page asks for the same range, so the last cut of each table is kept.
 * @type {WeakMap<Stretches, Cut>} */
const cuts = new WeakMap();

/** @param {Stretches} table
 * @param {Scope} scope
 */
function cut(table, scope) {
  const { from, to } = scope;
  const last = cuts.get(table);
  if (last?.from === from && last.to === to) return last;
  const { begin, length } = table;
  const shares = last?.shares ?? new Float64Array(begin.length);
  const byLane = scope.trace.lanes.map((_, lane) => {
    const rows = rowsOf(table, lane);
    const inside = new Uint32Array(rows.length);
    let count = 0;
    for (let at = 0; at < rows.length; at++) {
      const row = rows[at];
      if (begin[row] > to || begin[row] + length[row] < from) continue;
      shares[row] = shareOf(begin[row], length[row], scope);
      if (shares[row]) inside[count++] = row;
    }
    return inside.subarray(0, count);
  });
  const made = { from, to, byLane, shares };
  cuts.set(table, made);
  return made;
}

/** The rows of one lane that lie in the scope's range.
 * @param {Stretches} table
 * @param {Scope} scope
 * @param {number} lane
 */
export const rowsIn = (table, scope, lane) => cut(table, scope).byLane[lane];

/** @param {Stretches} table
 * @param {string | null} measure null for the number of calls
 * @param {Scope} scope
 * @param {Float64Array} keys the table's lanes or its tags
 * @param {number} size
 * @returns {Sums}
 */
export function sumBy(table, measure, scope, keys, size, onlyTag = -1) {
  const [sums, doubts] = [new Float64Array(size), new Uint8Array(size)];
  const amounts = measure === null ? table.calls : table.amounts[measure];
  const inexact = measure === null ? null : table.inexact[measure];
  const { byLane, shares } = cut(table, scope);
  for (const rows of byLane.filter((_, lane) => amounts && scope.lanes[lane])) {
    for (let at = 0; at < rows.length; at++) {
      const row = rows[at];
      if (onlyTag >= 0 && table.tag[row] !== onlyTag) continue;
      const key = keys[row] | 0;
      sums[key] += shares[row] * amounts[row];
      if (shares[row] < 1 && amounts[row]) doubts[key] |= ESTIMATED;
      if (inexact?.[row]) doubts[key] |= INEXACT;
    }
  }
  return { amounts: sums, doubts };
}

/** Spread some stretches' amounts over equal steps of a range.
 * @param {Stretches} table
 * @param {ArrayLike<number>} rows
 * @param {Float64Array | undefined} amounts
 * @param {Scope} scope
 * @param {number} count
 */
export function spread(table, rows, amounts, { from, to }, count) {
  const steps = new Float64Array(count);
  const perNs = count / (to - from);
  for (let at = 0; amounts && at < rows.length; at++) {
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

/** Samples are points, so their rate needs steps that hold several.
 * @param {Stretches} table
 * @param {ArrayLike<number>} rows
 * @param {Measure} measure
 * @param {Scope} scope
 * @param {number} pixels
 */
export function stepsFor(table, rows, measure, scope, pixels) {
  const amounts = table.amounts[measure.key];
  if (!measure.isSampled || !amounts) return Math.max(1, Math.floor(pixels));
  const times = [];
  for (let at = 0; at < rows.length; at++) {
    const time = table.begin[rows[at]];
    if (amounts[rows[at]] && time >= scope.from && time <= scope.to) times.push(time);
  }
  const gaps = Float64Array.from(times)
    .sort()
    .map((time, at, all) => (at ? time - all[at - 1] : 0));
  const usual = gaps.sort()[gaps.length >> 1] || 1;
  return Math.max(1, Math.floor(Math.min(pixels, (scope.to - scope.from) / (5 * usual))));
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
