// Where a trace has counts of a measure. Elsewhere the page shows no rate, since 0 may be false.

import { TIME } from "page/format.js";

/** The table that has a measure's counts.
 * @typedef {{table: Intervals, isOfStacks: boolean}} Source
 */

export const NO_COUNT = "no count here";

/** @type {WeakMap<Trace, Map<string, Source>>} */
const sources = new WeakMap();

/** Most measures are in the table of rates. Waits and tracepoints are only in the table of stacks.
 * @param {Trace} trace
 * @param {string} key
 * @returns {Source}
 */
export function sourceOf(trace, key) {
  const known = sources.get(trace) ?? new Map();
  sources.set(trace, known);
  if (known.has(key)) return known.get(key);
  const has = (/** @type {Intervals} */ { amounts }) => amounts[key]?.some(Boolean) ?? false;
  const isOfStacks = !has(trace.rates) && has(trace.stacks);
  known.set(key, { table: isOfStacks ? trace.stacks : trace.rates, isOfStacks });
  return known.get(key);
}

/** Divide the range into `count` steps, and give 1 for each that lies between two readings of one of the lanes.
 * @param {Scope} scope
 * @param {Measure} measure
 * @param {number[]} lanes
 * @param {number} count
 */
export function countedSteps({ trace, from, to }, measure, lanes, count) {
  const { table, isOfStacks } = sourceOf(trace, measure.key);
  const steps = new Uint8Array(count);
  if (!(measure.key in table.amounts)) return steps;
  if (isOfStacks || measure.isSampled || measure.key === TIME) return steps.fill(1);
  const stepOf = (time = 0) => Math.floor(((time - from) * count) / (to - from));
  const { first, last } = trace.readings[measure.key];
  for (const lane of lanes) {
    if (last[lane] > from) steps.fill(1, Math.max(0, stepOf(first[lane])), stepOf(last[lane]) + 1);
  }
  return steps;
}

/** How many of the scope's threads the report has no count for, though it has one for others.
 * @param {Data} data
 * @param {Scope} scope
 * @param {Measure} measure
 */
export function threadsWithout({ tables }, { trace, lanes }, measure) {
  const columns = tables.find(({ holds }) => holds === "threads")?.columns ?? [];
  const values = columns.find((column) => column.measure === measure.key)?.values;
  if (!values || measure.isSampled) return 0;
  const without = new Set(columns[0].values.filter((_, row) => values[row] === null));
  return trace.lanes.filter(({ name }, at) => lanes[at] && without.has(name)).length;
}
