// One thread or CPU on the timeline. From the top: its rate, its state, its sums and its slices.

import { view } from "page/address.js";
import { countedSteps, NO_COUNT, sourceOf } from "page/counted.js";
import { button, element } from "page/dom.js";
import { amount, counted, percent, rate, TIME } from "page/format.js";
import { majorities, rowsIn, rowsOf, spread, stepsFor, sumBy } from "page/intervals.js";
import { CHARACTER, NARROW, shortened } from "page/names.js";
import { colourOf, FRAME_INK } from "page/palette.js";
import { chosenSlice, toggleThread } from "page/scope.js";
import { arrange, describeSlice, firstWhere, SLICE_KINDS, slicesIn } from "page/slices.js";
import { programFrames } from "page/tree.js";

/** What all lanes are drawn with.
 * @typedef {object} Scene
 * @property {Scope} scope
 * @property {Measure} measure
 * @property {number} width
 * @property {string} font
 * @property {Record<string, string>} colours
 * @property {Map<string, Kind>} languages of the functions that were called, as the flame graph has them
 */

export const STATES = ["running", "waiting", "sleeping", "blocked"];
export const STATE_LABELS = ["running", "waiting for a CPU", "sleeping", "blocked"];
const [RATE, STATE, ROW] = [18, 8, 18];
const [FEW_ROWS, MOST_ROWS] = [14, 400];
const SUM_PIXELS = 4;

export class Lane {
  /** @param {Data} data
   * @param {Trace} trace
   * @param {number} index
   */
  constructor(data, trace, index) {
    this.data = data;
    this.trace = trace;
    this.index = index;
    const { name, number, kind } = trace.lanes[index];
    this.members = rowsOf(trace.slices, index);
    this.rows = arrange(trace.slices, this.members);
    this.hasStates = rowsOf(trace.states, index).length > 0;
    const { stacks } = trace;
    this.isSample = (at = 0) => !data.tree.isCall[data.tree.frame[stacks.tag[at]]];
    /** The row of sums has the samples. It has the calls too, unless each of them is drawn as a slice. */
    this.sumsAll = trace.slices.dropped > 0 || !this.members.length;
    const summed = this.sumsAll ? rowsOf(stacks, index) : rowsOf(stacks, index).filter(this.isSample);
    this.summedMeasures = data.measures.filter(({ key }) => summed.some((at) => stacks.amounts[key]?.[at]));
    this.sumsTop = RATE + (this.hasStates ? STATE : 0) + 2;
    this.slicesTop = this.sumsTop + (this.summedMeasures.length ? ROW : 0);

    this.label = kind === "thread" ? button(name, `lane ${index}`, () => toggleThread(number)) : element("span", name);
    this.label.className = "name";
    this.label.title = name;
    this.figure = element("span", "", "figure");
    this.canvas = element("canvas");
    this.canvas.dataset.key = `slices ${index}`;
    if (this.members.length) this.canvas.tabIndex = 0;
    this.canvas.setAttribute("role", "application");
    this.canvas.setAttribute("aria-label", `Timeline of ${name}. The arrow keys choose a span, and Enter zooms to it.`);
    this.node = element("div", "", "lane");
    this.node.appendChild(element("div", "", "label")).append(this.label, this.figure);
    this.node.append(this.canvas);

    this.perNs = new Float64Array(1);
    this.marks = new Float64Array(1);
    this.isCounted = new Uint8Array(1);
    /** @type {Float64Array[]} */
    this.states = [];
    /** The slices in view, by the row that they are drawn in.
     * @type {number[][]} */
    this.shown = [];
  }

  /** Work out what is in view, and return the highest rate.
   * @param {Scene} scene
   */
  prepare({ scope, measure, width }) {
    const { states, slices } = this.trace;
    const rates = sourceOf(this.trace, measure.key).table;
    const rows = rowsIn(rates, scope, this.index);
    const count = stepsFor(rates, measure, scope, width);
    const step = (scope.to - scope.from) / count;
    this.perNs = spread(rates, rows, rates.amounts[measure.key], scope, count).map((sum) => sum / step);
    this.marks = spread(rates, rows, rates.inexact[measure.key], scope, count);
    this.isCounted = countedSteps(scope, measure, [this.index], count);
    this.states = (this.hasStates ? STATES : []).map((_, state) => {
      const inState = rowsIn(states, scope, this.index).filter((row) => states.tag[row] === state);
      return spread(states, inState, states.amounts[TIME], scope, width).map(
        (ns) => (ns * width) / (scope.to - scope.from),
      );
    });
    const inView = scope.lanes[this.index] ? this.rows.map((row) => slicesIn(slices, row, scope)) : [];
    this.shown = inView.filter((row) => row.length);
    return this.perNs.reduce((most, value) => Math.max(most, value), 0);
  }

  /** @param {Scene} scene
   * @param {number} highest
   */
  draw(scene, highest) {
    const { scope, width, colours } = scene;
    const isSelected = scope.hasThreads && scope.lanes[this.index] === 1;
    const chosen = chosenSlice(this.trace);
    const chosenRow =
      this.trace.slices.lane[chosen] === this.index ? this.shown.findIndex((row) => row.includes(chosen)) : -1;
    const room = Math.min(MOST_ROWS, isSelected ? MOST_ROWS : Math.max(FEW_ROWS, chosenRow + 2));
    const hidden = this.shown.splice(room).length;
    const height = this.slicesTop + (this.shown.length + Number(hidden > 0)) * ROW;
    if (this.label instanceof HTMLButtonElement) this.label.setAttribute("aria-pressed", String(isSelected));
    this.node.classList.toggle("left-out", scope.hasThreads && !isSelected);
    const pen = this.cleared(width, height);
    pen.font = scene.font;
    pen.textBaseline = "middle";
    this.drawStrips(pen, scene, highest);
    if (this.summedMeasures.length) this.drawSums(pen, scene);
    this.shown.forEach((members, row) => {
      this.drawSlices(pen, scene, members, this.slicesTop + row * ROW);
    });
    if (chosenRow >= 0) {
      const [left, right] = this.extent(chosen, scene);
      pen.strokeStyle = colours.ink;
      pen.lineWidth = 2;
      pen.strokeRect(left, this.slicesTop + chosenRow * ROW, right - left, ROW - 1);
    }
    pen.fillStyle = colours.faint;
    const remedy = isSelected ? "zoom in" : "select the thread, or zoom in";
    if (hidden) pen.fillText(`${counted(hidden, "more row")}: ${remedy}`, 4, height - ROW / 2);
  }

  /** @param {number} width
   * @param {number} height
   */
  cleared(width, height) {
    const { canvas } = this;
    const [across, down] = [width, height].map((pixels) => Math.round(pixels * devicePixelRatio));
    canvas.style.height = `${height}px`;
    if (canvas.width !== across || canvas.height !== down) [canvas.width, canvas.height] = [across, down];
    const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    pen.clearRect(0, 0, width, height);
    return pen;
  }

  /** @param {CanvasRenderingContext2D} pen
   * @param {Scene} scene
   * @param {number} highest
   */
  drawStrips(pen, { width, colours }, highest) {
    /** @type {(colour: string, heights: Float64Array, bottom: (at: number) => number) => void} */
    const bars = (colour, heights, bottom) => {
      const step = width / heights.length;
      pen.fillStyle = colour;
      heights.forEach((height, at) => {
        if (height <= 0) return;
        const left = Math.round(at * step);
        pen.fillRect(left, bottom(at) - height, Math.round((at + 1) * step) - left, height);
      });
    };
    bars(
      colours.rate,
      this.perNs.map((value) => value && Math.max(1, ((RATE - 2) * value) / highest)),
      () => RATE,
    );
    bars(
      colours.alarm,
      this.marks.map((mark) => mark && 2),
      () => RATE,
    );
    const filled = new Float64Array(width);
    this.states.forEach((shares, state) => {
      const heights = shares.map((share, at) => Math.min(share * (STATE - 1), STATE - 1 - filled[at]));
      bars(colours[STATES[state]], heights, (at) => RATE + STATE - filled[at]);
      for (let at = 0; at < width; at++) filled[at] += heights[at];
    });
  }

  /** @param {CanvasRenderingContext2D} pen
   * @param {Scene} scene
   * @param {string} name
   * @param {Kind} kind
   * @param {number[]} place the left, the right and the top
   */
  drawBox(pen, { colours, width }, name, kind, [left, right, top]) {
    const sought = view.find.trim().toLowerCase();
    const isMatch = sought ? name.toLowerCase().includes(sought) : name !== "" && name === view.row;
    const isPlain = sought !== "" && !isMatch;
    pen.fillStyle = isMatch ? colours.match : isPlain ? colours.line : colourOf(kind, name);
    pen.fillRect(left, top, right - left - (right - left > 3 ? 1 : 0), ROW - 1);
    if (right - left < 24) return;
    pen.save();
    pen.beginPath();
    pen.rect(left, top, right - left - 3, ROW);
    pen.clip();
    pen.fillStyle = isMatch ? "#fff" : isPlain ? colours.ink : FRAME_INK;
    const room = Math.min(right, width) - Math.max(0, left) - 8;
    pen.fillText(shortened(name, room / CHARACTER), Math.max(0, left) + 4, top + ROW / 2);
    pen.restore();
  }

  /** For each few pixels, draw the innermost frame that has most of the count.
   * @param {CanvasRenderingContext2D} pen
   * @param {Scene} scene
   */
  drawSums(pen, scene) {
    const { stacks } = this.trace;
    const { names, kinds } = this.data.tree;
    const frame = this.framesOfSums(scene);
    const amounts = stacks.amounts[this.measureOfSums(scene).key];
    const count = Math.ceil(scene.width / SUM_PIXELS);
    const inView = rowsIn(stacks, scene.scope, this.index);
    const rows = this.sumsAll ? inView : inView.filter(this.isSample);
    const leaders = majorities(stacks, rows, amounts, frame, scene.scope, count);
    const pixels = scene.width / count;
    for (let first = 0, step = 1; step <= count; step++) {
      if (leaders[step] === leaders[first]) continue;
      const place = [first * pixels, step * pixels, this.sumsTop];
      if (leaders[first]) this.drawBox(pen, scene, names[leaders[first]], kinds[leaders[first]], place);
      first = step;
    }
    // A broken lower edge tells sums from slices.
    for (let x = 0; x < scene.width; x += 6) pen.clearRect(x, this.sumsTop + ROW - 4, 3, 3);
  }

  /** @param {Scene} scene */
  measureOfSums({ measure }) {
    return this.summedMeasures.includes(measure) ? measure : (this.summedMeasures[0] ?? measure);
  }

  /** Every wait and tracepoint ends in the same function of the kernel, so those show the program's frame.
   * @param {Scene} scene
   */
  framesOfSums(scene) {
    const { isOfStacks } = sourceOf(this.trace, this.measureOfSums(scene).key);
    return isOfStacks ? programFrames(this.data.tree) : this.data.tree.frame;
  }

  /** @param {number} at
   * @param {Scene} scene
   */
  extent(at, { scope, width }) {
    const perNs = width / (scope.to - scope.from);
    const left = (this.trace.slices.begin[at] - scope.from) * perNs;
    const right = left + Math.max(1, this.trace.slices.length[at] * perNs);
    return [Math.max(-2, left), Math.min(width + 2, right)];
  }

  /** @param {CanvasRenderingContext2D} pen
   * @param {Scene} scene
   * @param {number[]} members
   * @param {number} top
   */
  drawSlices(pen, scene, members, top) {
    const { names, name, kind, begin, length } = this.trace.slices;
    const nsPerPixel = (scene.scope.to - scene.scope.from) / scene.width;
    for (let place = 0; place < members.length; ) {
      const at = members[place];
      const [left, right] = this.extent(at, scene);
      const text = names[name[at]];
      const isFunction = SLICE_KINDS[kind[at]] === "function";
      const shownKind = (isFunction && scene.languages.get(text)) || SLICE_KINDS[kind[at]];
      this.drawBox(pen, scene, text, shownKind, [left, right, top]);
      // Skip the slices that would only paint the same pixels again.
      const nextPixel = scene.scope.from + (right + 1) * nsPerPixel;
      const reachesIt = (next = 0) => begin[next] + Math.max(length[next], nsPerPixel) >= nextPixel;
      place = firstWhere(members, reachesIt, place + 1);
    }
  }

  /** The slice at a point of the canvas or within two pixels of it, or -1.
   * @param {number} x
   * @param {number} y
   * @param {Scene} scene
   */
  sliceAt(x, y, scene) {
    let [nearest, least] = [-1, 2];
    for (const at of this.shown[Math.floor((y - this.slicesTop) / ROW)] ?? []) {
      const [left, right] = this.extent(at, scene);
      const distance = Math.max(0, left - x, x - right);
      if (distance < least) [nearest, least] = [at, distance];
    }
    return nearest;
  }

  /** The height on the canvas of a slice's row.
   * @param {number} at
   */
  topOf(at) {
    return this.slicesTop + ROW * this.shown.findIndex((row) => row.includes(at));
  }

  /** @param {number} x
   * @param {Scene} scene
   */
  describeSums(x, scene) {
    const { stacks } = this.trace;
    const { names } = this.data.tree;
    const frame = this.framesOfSums(scene);
    const count = Math.ceil(scene.width / SUM_PIXELS);
    const step = (scene.scope.to - scene.scope.from) / count;
    const from = scene.scope.from + Math.floor((x / scene.width) * count) * step;
    const lanes = scene.scope.lanes.map((_, at) => Number(at === this.index));
    const measure = this.measureOfSums(scene);
    const scope = { ...scene.scope, from, to: from + step, lanes };
    const sums = sumBy(
      stacks,
      measure.key,
      scope,
      stacks.tag.map((node) => frame[node]),
      names.length,
    );
    const frames = [...names.keys()].filter((at) => sums.amounts[at]).sort((a, b) => sums.amounts[b] - sums.amounts[a]);
    const lines = frames
      .slice(0, 6)
      .map((at) => `${shortened(names[at], 2 * NARROW)}: ${amount(sums.amounts[at], measure, sums.marks[at])}`);
    return lines.length
      ? [`Sums of ${measure.label}, ${frame === this.data.tree.frame ? "self" : "by caller"}`, ...lines]
      : [];
  }

  /** @param {number} x
   * @param {number} y
   * @param {Scene} scene
   */
  describe(x, y, scene) {
    const slice = this.sliceAt(x, y, scene);
    if (slice >= 0) return describeSlice(this.trace, slice, this.data);
    const sums = y >= this.sumsTop && y < this.slicesTop ? this.describeSums(x, scene) : [];
    if (sums.length) return sums;
    /** @param {Float64Array | Uint8Array} steps */
    const here = (steps) => steps[Math.min(steps.length - 1, Math.floor((x / scene.width) * steps.length))];
    const figure = `${here(this.marks) ? "~" : ""}${rate(here(this.perNs), scene.measure)}`;
    return [
      this.trace.lanes[this.index].name,
      `${scene.measure.label}: ${here(this.isCounted) ? figure : NO_COUNT}`,
      ...this.states.map((shares, state) => (here(shares) ? `${STATE_LABELS[state]} ${percent(here(shares))}` : "")),
    ];
  }
}
