// The range of time and the threads that the view selects.

import { change, view } from "page/address.js";

export const WHOLE_RANGE = { from: "", to: "" };
const LEAST_NS = 10;

const threadsOfView = () => view.threads.split(" ").filter(Boolean).map(Number);

/** @param {Data} data
 * @returns {Scope | null}
 */
export function scopeOf(data) {
  const trace = data.traces[Number(view.trace) - 1] ?? data.traces[0];
  if (!trace) return null;
  let [from, to] = [Math.max(0, Number(view.from)), Math.min(trace.length, Number(view.to) || trace.length)];
  if (!(from < to)) [from, to] = [0, trace.length];
  const chosen = new Set(threadsOfView());
  const threads = trace.lanes.map((lane) => lane.kind === "thread");
  const hasThreads = trace.lanes.some((lane, at) => threads[at] && chosen.has(lane.number));
  const lanes = Uint8Array.from(trace.lanes, (lane, at) =>
    Number(threads[at] && (!hasThreads || chosen.has(lane.number))),
  );
  const isOneOfSeveral = data.traces.length > 1 && trace === data.traces[Number(view.trace) - 1];
  const isNarrowed = hasThreads || from > 0 || to < trace.length || isOneOfSeveral;
  return { trace, from, to, lanes, hasThreads, isNarrowed };
}

/** Move a range so that it lies inside the trace, and give it as the view's `from` and `to`.
 * @param {Trace} trace
 * @param {number} from
 * @param {number} to
 */
export function range(trace, from, to) {
  const length = Math.max(LEAST_NS, Math.round(to - from));
  if (length >= trace.length) return WHOLE_RANGE;
  const begin = Math.max(0, Math.min(Math.round(from), trace.length - length));
  return { from: String(begin), to: String(begin + length) };
}

/** @param {number} thread */
export function toggleThread(thread) {
  const chosen = new Set(threadsOfView());
  if (!chosen.delete(thread)) chosen.add(thread);
  change({ threads: [...chosen].join(" ") });
}

/** The place of the span that the view names, or -1.
 * @param {Trace} trace
 */
export const chosenSlice = (trace) => (Number(view.span) - 1 in trace.slices.begin ? Number(view.span) - 1 : -1);
