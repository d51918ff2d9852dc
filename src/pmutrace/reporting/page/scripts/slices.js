// Single spans and calls: what to say of one, and the row of its lane in which it is drawn.

import { ABSENT, amount, duration, moment } from "page/format.js";
import { KINDS } from "page/palette.js";
import { range } from "page/scope.js";

/** @type {Kind[]} */
export const SLICE_KINDS = ["span", "function", "syscall"];
const NOT_COUNTED = 2;

/** @param {Slices} slices
 * @param {number} at
 * @param {Measure} measure
 */
export function costOf(slices, at, measure) {
  const doubt = slices.doubt[measure.key]?.[at] ?? NOT_COUNTED;
  if (doubt === NOT_COUNTED) return ABSENT;
  return amount(slices.total[measure.key][at] + slices.more[measure.key][at], measure, doubt);
}

/** @param {Trace} trace
 * @param {number} at
 * @param {Measure[]} measures
 */
export function describeSlice({ slices, lanes }, at, measures) {
  const counts = measures
    .filter(({ key }) => key in slices.total)
    .map((measure) => {
      const { key, label } = measure;
      const doubt = slices.doubt[key][at];
      if (doubt === NOT_COUNTED) return `${label}: not counted`;
      const [total, own] = [slices.total[key][at], slices.own[key][at]].map((value) => amount(value, measure, doubt));
      return `${label}: total ${total}, self ${own}${slices.more[key][at] ? `, caused ${costOf(slices, at, measure)}` : ""}`;
    });
  const waits = Object.entries(slices.waits).filter(([, times]) => times[at]);
  const task = slices.task[at] ? `, task ${slices.task[at]}` : "";
  return [
    slices.names[slices.name[at]] || '""',
    `${KINDS[SLICE_KINDS[slices.kind[at]]].label} in ${lanes[slices.lane[at]].name}${task}`,
    ...slices.fieldLists[slices.fields[at]],
    `elapsed ${duration(slices.length[at])}, from ${moment(slices.begin[at], slices.length[at] / 10)}`,
    ...counts,
    waits.length ? `waits: ${waits.map(([name, times]) => `${name} ${duration(times[at])}`).join(", ")}` : "",
    slices.unfinished[at] ? "Its beginning or its end is not in the trace." : "",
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

/** The first place from `least` on with so many rows that are free at a time.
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

/** A row for each of one lane's slices, such that none overlap. Each task has rows of its own while it lives.
 * @param {Slices} slices
 * @param {number[]} members
 */
export function arrange({ begin, length, depth, task }, members) {
  /** @type {Map<number, {begin: number, end: number, top: number, busyUntil: number[]}>} */
  const strands = new Map([[0, { begin: 0, end: Infinity, top: 0, busyUntil: [] }]]);
  const rows = Uint32Array.from(members, (at) => {
    const end = begin[at] + length[at];
    const strand = strands.get(task[at]) ?? { begin: begin[at], end, top: 0, busyUntil: [] };
    strands.set(task[at], strand);
    strand.end = Math.max(strand.end, end);
    return claim(strand.busyUntil, depth[at], 1, begin[at], end);
  });
  /** @type {number[]} */
  const busyUntil = [];
  for (const strand of strands.values()) {
    strand.top = claim(busyUntil, 0, strand.busyUntil.length, strand.begin, strand.end);
  }
  return rows.map((row, place) => row + (strands.get(task[members[place]])?.top ?? 0));
}
