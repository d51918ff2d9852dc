// Compute a table's figures again, for the selected time and threads.

import { TIME } from "page/format.js";
import { ESTIMATED, shareOf, sumBy } from "page/intervals.js";

/** @import { Tree } from "page/tree.js" */

const STATES = ["(running)", "(waiting)", "(sleeping)", "(blocked)"];
const [ELAPSED, WAITS] = ["(elapsed)", "(waits)"];
const CAPTION =
  "For the selection. Calls are those that began in it. Other columns need a report of their own: see --begin and --end.";

/** The sums of a counter that only other traces have. */
const NOT_COUNTED = { amounts: new Float64Array(0), marks: new Uint8Array(0) };

/** Give each row the sums of its key, and leave out the rows that have none.
 * @param {TableData} table
 * @param {(number | undefined)[]} keys
 * @param {(column: Column) => Sums | null} sumsOf
 * @param {number} estimated the bit of that reason
 * @returns {TableData}
 */
function refill(table, keys, sumsOf, estimated) {
  const filled = table.columns.map((column) => (column.unit === "text" ? null : sumsOf(column)));
  const places = /** @type {number[]} */ (keys);
  const rows = [...keys.keys()].filter((row) => filled.some((sums) => sums?.amounts[places[row]]));
  const columns = table.columns.flatMap((column, at) => {
    const sums = filled[at];
    if (column.unit === "text") return [{ ...column, values: rows.map((row) => column.values[row]) }];
    if (!sums) return [];
    if (sums === NOT_COUNTED) return [{ ...column, values: rows.map(() => null), marks: {} }];
    /** @type {Column["marks"]} */
    const marks = {};
    const values = rows.map((row, place) => {
      // The page does not know when each reason applied, so a row keeps all its reasons from the whole trace.
      const reasons = column.marks[row] | (sums.marks[places[row]] & ESTIMATED ? estimated : 0);
      if (reasons) marks[place] = reasons;
      return column.values[row] === null ? null : sums.amounts[places[row]];
    });
    return [{ ...column, values, marks }];
  });
  return { ...table, columns, caption: CAPTION };
}

/** @param {Tree} tree
 * @param {Sums} byNode
 * @returns {Sums}
 */
function byFrame({ data, size, isOutermost }, byNode, isTotal = false) {
  const sums = { amounts: new Float64Array(data.names.length), marks: new Uint8Array(data.names.length) };
  for (let node = 1; node < size; node++) {
    if (isTotal && !isOutermost[node]) continue;
    sums.amounts[data.frame[node]] += byNode.amounts[node];
    sums.marks[data.frame[node]] |= byNode.marks[node];
  }
  return sums;
}

/** Sum figures that only whole calls have, such as waits. A call inside another with the same name is skipped.
 * @param {Scope} scope
 * @param {Map<unknown, number>} frames by name
 * @param {number} size
 * @returns {(amounts: Float64Array) => Sums}
 */
function sumsOfSlices(scope, frames, size) {
  const { names, name, lane, begin, length, isNested } = scope.trace.slices;
  const frameOf = names.map((text) => frames.get(text) ?? 0);
  return (amounts) => {
    const sums = { amounts: new Float64Array(size), marks: new Uint8Array(size) };
    for (let at = 0; at < amounts.length; at++) {
      const share = amounts[at] && scope.lanes[lane[at]] && !isNested[at] && shareOf(begin[at], length[at], scope);
      if (!share) continue;
      sums.amounts[frameOf[name[at]]] += share * amounts[at];
      if (share < 1 && amounts !== length) sums.marks[frameOf[name[at]]] = ESTIMATED;
    }
    return sums;
  };
}

/** @param {TableData} table
 * @param {Tree} tree
 * @param {Scope} scope
 * @param {number} estimated
 * @param {boolean} hasAllSlices
 */
function narrowFrames(table, tree, scope, estimated, hasAllSlices) {
  const { names, isCall } = tree.data;
  const { stacks, slices } = scope.trace;
  /** @type {Map<unknown, number>} */
  const frames = new Map();
  for (let frame = 1; frame < names.length; frame++) {
    if (!frames.has(names[frame]) || isCall[frame] === (table.holds === "calls")) {
      frames.set(names[frame], frame);
    }
  }
  /** @type {Map<string, ReturnType<Tree["weigh"]>>} */
  const weighed = new Map();
  const ofSlices = hasAllSlices ? sumsOfSlices(scope, frames, names.length) : () => null;
  /** @type {(column: Column) => Sums | null} */
  const sumsOf = (column) => {
    const { measure, heading, group } = column;
    if (measure && measure in tree.data.own && !(measure in stacks.amounts)) {
      return ["caused", "total", "self"].includes(heading) ? NOT_COUNTED : null;
    }
    if (measure === WAITS) return ofSlices(slices.waits[heading] ?? []);
    if (measure === ELAPSED) return heading === "total" ? ofSlices(slices.length) : null;
    if (measure && heading === "caused") {
      const [more, total] = [ofSlices(slices.more[measure] ?? []), sumsOf({ ...column, heading: "total" })];
      if (!more || !total) return null;
      const amounts = more.amounts.map((extra, at) => extra + total.amounts[at]);
      return { amounts, marks: more.marks.map((marks, at) => marks | total.marks[at]) };
    }
    if (!group && !measure) return byFrame(tree, sumBy(stacks, null, scope, stacks.tag, tree.size));
    if (!measure || !(measure in tree.data.own) || !["total", "self"].includes(heading)) return null;
    const weights = weighed.get(measure) ?? tree.weigh(measure, scope);
    weighed.set(measure, weights);
    if (heading === "self") return byFrame(tree, { amounts: weights.own, marks: weights.ownMarks });
    return byFrame(tree, { amounts: weights.total, marks: weights.marks }, true);
  };
  return refill(
    table,
    table.columns[0].values.map((name) => frames.get(name)),
    sumsOf,
    estimated,
  );
}

/** @param {TableData} table
 * @param {Scope} scope
 * @param {number} estimated
 */
function narrowThreads(table, scope, estimated) {
  const { lanes, rates, states } = scope.trace;
  /** @type {Map<unknown, number>} */
  const byName = new Map(lanes.map((lane, at) => [lane.name, at]));
  /** @param {Column} column */
  const sumsOf = ({ measure }) => {
    if (!measure) return null;
    if (STATES.includes(measure)) return sumBy(states, TIME, scope, states.lane, lanes.length, STATES.indexOf(measure));
    return measure in rates.amounts ? sumBy(rates, measure, scope, rates.lane, lanes.length) : null;
  };
  const hosts = table.columns.find(({ heading, unit }) => heading === "host" && unit === "text")?.values;
  const keys = table.columns[0].values.map((name, row) =>
    hosts && hosts[row] !== scope.trace.host ? undefined : byName.get(name),
  );
  return { ...refill(table, keys, sumsOf, estimated), caption: "For the selection." };
}

/** @param {Data} data
 * @param {TableData} table
 * @param {Tree} tree
 * @param {Scope} scope
 * @returns {TableData}
 */
export function narrow(data, table, tree, scope) {
  const estimated = 1 << (data.reasons.length - 1);
  if (table.holds === "threads") return narrowThreads(table, scope, estimated);
  const hasAllSlices = data.by === "name" && !scope.trace.slices.dropped;
  if (table.holds !== "other") return narrowFrames(table, tree, scope, estimated, hasAllSlices);
  return { ...table, caption: `This table cannot follow the selection, and is for all events. ${table.caption}` };
}
