// Single spans and calls: what to say of one, and the row of its lane in which it is drawn.

import { ABSENT, amount, duration, moment } from "page/format.js";
import { KINDS } from "page/palette.js";
import { range } from "page/scope.js";

/** @type {Kind[]} */
export const SLICE_KINDS = ["span", "function", "syscall"];
const [INEXACT, NOT_COUNTED, CAUSED_INEXACT] = [1, 2, 3];

/** @param {Slices} slices
 * @param {number} at
 * @param {Measure} measure
 */
export function costOf(slices, at, measure) {
  const status = slices.status[measure.key]?.[at] ?? NOT_COUNTED;
  if (status === NOT_COUNTED) return ABSENT;
  return amount(slices.total[measure.key][at] + slices.more[measure.key][at], measure, status);
}

/** @param {Trace} trace
 * @param {number} at
 * @param {Data} data
 */
export function describeSlice({ slices, lanes }, at, { measures, reasons }) {
  const counts = measures
    .filter(({ key }) => key in slices.total)
    .map((measure) => {
      const { key, label } = measure;
      const status = slices.status[key][at];
      if (status === NOT_COUNTED) return `${label}: not counted`;
      const total = amount(slices.total[key][at], measure, status === INEXACT);
      const own = amount(slices.own[key][at], measure, status === INEXACT);
      const showsCaused = slices.more[key][at] > 0 || status === CAUSED_INEXACT;
      return `${label}: total ${total}, self ${own}${showsCaused ? `, caused ${costOf(slices, at, measure)}` : ""}`;
    });
  const waits = Object.entries(slices.waits)
    .filter(([, times]) => times[at])
    .map(([name, times]) => `${name} ${slices.hasInexactWaits[at] ? "~" : ""}${duration(times[at])}`);
  const elapsed = `${slices.unfinished[at] ? "~" : ""}${duration(slices.length[at])}`;
  const task = slices.task[at] ? `, task ${slices.task[at]}` : "";
  return [
    slices.names[slices.name[at]] || '""',
    `${KINDS[SLICE_KINDS[slices.kind[at]]].label} in ${lanes[slices.lane[at]].name}${task}`,
    ...slices.fieldLists[slices.fields[at]],
    `elapsed ${elapsed}, from ${moment(slices.begin[at], slices.length[at] / 10)}`,
    ...counts,
    waits.length ? `waits: ${waits.join(", ")}` : "",
    ...reasons.filter((_, bit) => (slices.reasons[at] >> bit) & 1).map((reason) => `~ ${reason}`),
  ].filter(Boolean);
}

/** The view that shows a slice, with some room on both sides.
 * @param {Trace} trace
 * @param {number} at
 */
export function viewOfSlice(trace, at, room = 0.25) {
  const [begin, length] = [trace.slices.begin[at], trace.slices.length[at]];
  const [from, to] = [Math.max(0, begin - room * length), Math.min(trace.length, begin + (1 + room) * length)];
  return { ...range(trace, from, to), span: String(at + 1) };
}

/** Find `height` rows, from the row `least` on, that are free at `begin`. Take them until `end`, and return the first.
 * @param {number[]} busyUntil
 * @param {number} least
 * @param {number} height
 * @param {number} begin
 * @param {number} end
 */
function claim(busyUntil, least, height, begin, end) {
  let row = least;
  for (let free = 0; free < height; ) {
    if (busyUntil[row + free] > begin) [row, free] = [row + free + 1, 0];
    else free++;
  }
  for (let at = row; at < row + height; at++) busyUntil[at] = end;
  return row;
}

/** Binary search: the first place from `low` on whose item passes a test that all later items pass too.
 * @param {number[]} items
 * @param {(item: number) => boolean} passes
 */
export function firstWhere(items, passes, low = 0) {
  let high = items.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (passes(items[middle])) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** The slices of one row that touch the scope's range.
 * @param {Slices} slices
 * @param {number[]} row from `arrange`
 * @param {Scope} scope
 */
export function slicesIn({ begin, length }, row, { from, to }) {
  const first = firstWhere(row, (at) => begin[at] + length[at] >= from);
  const end = firstWhere(row, (at) => begin[at] > to, first);
  return row.slice(first, end);
}

/** Put one lane's slices in rows. Those of one row do not overlap, and are in the order of time.
 * Each task has rows of its own while it lives.
 * @param {Slices} slices
 * @param {number[]} members
 */
export function arrange({ begin, length, depth, task }, members) {
  /** @type {Map<number, {begin: number, end: number, top: number, busyUntil: number[]}>} */
  const tasks = new Map([[0, { begin: 0, end: Infinity, top: 0, busyUntil: [] }]]);
  const rows = Uint32Array.from(members, (at) => {
    const end = begin[at] + length[at];
    const block = tasks.get(task[at]) ?? { begin: begin[at], end, top: 0, busyUntil: [] };
    tasks.set(task[at], block);
    block.end = Math.max(block.end, end);
    return claim(block.busyUntil, depth[at], 1, begin[at], end);
  });
  /** @type {number[]} */
  const busyUntil = [];
  for (const block of tasks.values()) {
    block.top = claim(busyUntil, 0, block.busyUntil.length, block.begin, block.end);
  }
  /** @type {number[][]} */
  const byRow = [];
  members.forEach((at, place) => {
    const row = rows[place] + (tasks.get(task[at])?.top ?? 0);
    byRow[row] ??= [];
    byRow[row].push(at);
  });
  return byRow.filter(Boolean);
}
