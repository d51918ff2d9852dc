// What the pointer and the keys do on the timeline.

import { change } from "page/address.js";
import { byId } from "page/dom.js";
import { duration, moment } from "page/format.js";
import { chosenSlice, range, WHOLE_RANGE } from "page/scope.js";
import { viewOfSlice } from "page/slices.js";
import { hideTip, showTip } from "page/tip.js";

/** @import { Lane, Scene } from "page/lane.js" */
/** @import { Timeline } from "page/timeline.js" */

const LEAST_DRAG = 4;

/** @param {Scope} scope
 * @param {number} factor of the range's length
 */
function zoomed({ trace, from, to }, factor, across = 0.5) {
  const fixed = from + across * (to - from);
  return range(trace, fixed - (fixed - from) * factor, fixed + (to - fixed) * factor);
}

/** @param {Scope} scope
 * @param {number} share of the range's length
 */
const moved = ({ trace, from, to }, share) => range(trace, from + share * (to - from), to + share * (to - from));

/** @type {Record<string, (scope: Scope) => {from: string, to: string}>} */
const KEYS = {
  "+": (scope) => zoomed(scope, 0.5),
  "=": (scope) => zoomed(scope, 0.5),
  "-": (scope) => zoomed(scope, 2),
  "[": (scope) => moved(scope, -0.25),
  "]": (scope) => moved(scope, 0.25),
  0: () => WHOLE_RANGE,
};

/** @param {Data} data
 * @param {Trace} trace
 * @param {number} at
 */
function choosing(data, { slices }, at) {
  const name = slices.names[slices.name[at]];
  return at < 0 ? { span: "", row: "" } : { span: String(at + 1), row: data.by === "name" ? name : "" };
}

/** The slice beside, above or below the chosen one, or the first if none is chosen.
 * @param {Lane} lane
 * @param {string} key
 */
function neighbour({ trace, shown }, key) {
  const at = chosenSlice(trace);
  const { begin, length } = trace.slices;
  const row = shown.findIndex((members) => members.includes(at));
  if (row < 0) return shown[0]?.[0];
  if (key === "ArrowLeft" || key === "ArrowRight")
    return shown[row][shown[row].indexOf(at) + (key === "ArrowLeft" ? -1 : 1)];
  const others = shown[row + (key === "ArrowUp" ? -1 : 1)];
  return others?.find((other) => begin[other] + length[other] > begin[at]) ?? others?.at(-1);
}

/** @param {Timeline} timeline */
function listenToKeys(timeline) {
  for (const tool of byId("timeline-tools").querySelectorAll("button")) {
    tool.onclick = () => timeline.scene && change(KEYS[tool.value](timeline.scene.scope));
  }
  byId("timeline-section").onkeydown = (event) => {
    const { scene } = timeline;
    if (!scene || event.ctrlKey || event.metaKey || event.target === timeline.menu) return;
    const { trace } = scene.scope;
    const lane = event.altKey ? undefined : timeline.lanes.find(({ canvas }) => canvas === event.target);
    if (Object.hasOwn(KEYS, event.key)) change(KEYS[event.key](scene.scope), "zoom");
    else if (lane && event.key === "Enter" && chosenSlice(trace) >= 0)
      change(viewOfSlice(trace, chosenSlice(trace), 0));
    else if (lane && event.key.startsWith("Arrow")) {
      const next = neighbour(lane, event.key);
      if (next !== undefined) change(choosing(timeline.data, trace, next), "slice");
    } else return;
    event.preventDefault();
  };
}

/** @param {Timeline} timeline */
function listenToPointer(timeline) {
  const [area, brush] = [byId("timeline"), byId("brush")];
  /** @type {number | null} */
  let anchor = null;

  /** @param {MouseEvent} event
   * @param {Scene} scene
   */
  const locate = (event, scene) => {
    const left = byId("lanes").getBoundingClientRect().left + byId("lanes").clientWidth - scene.width;
    const x = event.clientX - left;
    const across = Math.max(0, Math.min(1, x / scene.width));
    const lane = timeline.lanes.find(({ canvas }) => canvas === event.target);
    const y = event.clientY - (lane?.canvas.getBoundingClientRect().top ?? 0);
    const isInside = x >= 0 && x <= scene.width && (lane || byId("rates").contains(/** @type {Node} */ (event.target)));
    return { left, x, y, across, lane, isInside, slice: lane?.sliceAt(x, y, scene) ?? -1 };
  };
  /** @type {(scope: Scope, across: number) => number} */
  const timeAt = ({ from, to }, across) => from + across * (to - from);
  const stopDrag = () => {
    anchor = null;
    brush.hidden = true;
    hideTip();
  };

  area.onpointerdown = (event) => {
    const point = timeline.scene && locate(event, timeline.scene);
    if (point?.isInside && event.button === 0) anchor = point.across;
  };
  area.onpointermove = (event) => {
    const { scene } = timeline;
    if (!scene) return;
    const { left, x, y, across, lane, isInside, slice } = locate(event, scene);
    const { from, to } = scene.scope;
    if (anchor !== null && (!brush.hidden || Math.abs(across - anchor) * scene.width >= LEAST_DRAG)) {
      area.setPointerCapture(event.pointerId);
      brush.hidden = false;
      brush.style.left = `${left - area.getBoundingClientRect().left + Math.min(anchor, across) * scene.width}px`;
      brush.style.width = `${Math.abs(across - anchor) * scene.width}px`;
      return showTip(event.clientX, event.clientY, [duration(Math.abs(across - anchor) * (to - from))]);
    }
    if (!isInside) return hideTip();
    const lines = lane ? lane.describe(x, y, scene) : timeline.chart.describe(across, scene.measure);
    const when = slice < 0 ? `at ${moment(timeAt(scene.scope, across), (to - from) / scene.width)}` : "";
    showTip(event.clientX, event.clientY, [...lines, when]);
  };
  area.onpointerup = (event) => {
    const [{ scene }, start, wasDrag] = [timeline, anchor, !brush.hidden];
    stopDrag();
    if (!scene || start === null) return;
    const { scope } = scene;
    const { across, slice } = locate(event, scene);
    if (wasDrag)
      change(range(scope.trace, timeAt(scope, Math.min(start, across)), timeAt(scope, Math.max(start, across))));
    else change(choosing(timeline.data, scope.trace, slice));
  };
  area.onpointercancel = stopDrag;
  area.onpointerleave = stopDrag;
  area.ondblclick = (event) => {
    if (!timeline.scene) return;
    const { slice, isInside } = locate(event, timeline.scene);
    if (isInside) change(slice < 0 ? WHOLE_RANGE : viewOfSlice(timeline.scene.scope.trace, slice, 0));
  };
  // A plain turn of the wheel scrolls the page. A pinch on a touchpad arrives with Ctrl.
  /** @param {WheelEvent} event */
  const turn = (event) => {
    const { scene } = timeline;
    const sideways = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
    if (!scene) return;
    if (event.ctrlKey || event.metaKey) {
      change(
        zoomed(scene.scope, 2 ** Math.max(-1, Math.min(1, event.deltaY / 150)), locate(event, scene).across),
        "wheel",
      );
    } else if (event.shiftKey || Math.abs(sideways) > Math.abs(event.deltaY)) {
      change(moved(scene.scope, sideways / scene.width), "wheel");
    } else return;
    event.preventDefault();
  };
  area.addEventListener("wheel", turn, { passive: false });
}

/** @param {Timeline} timeline */
export function listen(timeline) {
  listenToKeys(timeline);
  listenToPointer(timeline);
}
