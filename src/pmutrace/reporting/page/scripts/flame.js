// The flame graph. Only frames wide enough to see are in the document, so any tree draws quickly.

import { change, view } from "page/address.js";
import { button, byId, choice, element, inputById } from "page/dom.js";
import { amount, counted, percent } from "page/format.js";
import { ESTIMATED, INEXACT } from "page/intervals.js";
import { CHARACTER, shortened } from "page/names.js";
import { colourOf, colourOfChange, KINDS } from "page/palette.js";
import { hideTip, showTip } from "page/tip.js";

/** @import { Branch, Weights } from "page/tree.js" */
/** @typedef {{branch: Branch, path: number[], left: number, width: number, node: HTMLElement}} Placed */

const ROW = 22;
const LEAST_PIXELS = 4;
const LEAST_FOR_TEXT = 24;
const WIDEST_NAME = 80;
const MOST_FRAMES = 1000;

export class Flame {
  /** @param {Data} data */
  constructor(data) {
    this.data = data;
    this.area = byId("flame");
    this.measure = data.measures[0];
    this.whole = 0;
    this.pixels = 0;
    /** @type {boolean[] | null} */
    this.matches = null;
    /** @type {Placed[]} */
    this.placed = [];
    const search = inputById("flame-search");
    search.oninput = () => change({ find: search.value }, "find");
    byId("flame-clear").onclick = () => {
      change({ find: "" });
      search.focus();
    };
    byId("flame-invert").onclick = () => change({ inverted: view.inverted ? "" : "1", frame: "" });
    byId("flame-brief").onclick = () => change({ brief: view.brief ? "" : "1", frame: "" });
    byId("flame-brief").hidden = !data.tree.kinds.includes("python") || !data.tree.isRuntime.includes(1);
    this.area.onmousemove = (event) => {
      const frame = this.at(event.target);
      showTip(event.clientX, event.clientY, frame ? this.describe(frame.branch) : []);
    };
    this.area.onmouseleave = hideTip;
    this.area.addEventListener("focusout", hideTip);
    this.area.onkeydown = (event) => this.move(event);
  }

  /** @param {EventTarget | null} target */
  at(target) {
    return this.placed.find(({ node }) => node === target);
  }

  /** Arrow keys go to the frame above, below or beside.
   * @param {KeyboardEvent} event
   */
  move(event) {
    const here = this.at(event.target);
    if (!here || !event.key.startsWith("Arrow") || event.altKey) return;
    event.preventDefault();
    const level = (step = 0) =>
      this.placed.filter(({ path }) => path.length === here.path.length + step).sort((a, b) => a.left - b.left);
    const moves = {
      ArrowLeft: () => level().findLast(({ left }) => left < here.left),
      ArrowRight: () => level().find(({ left }) => left > here.left),
      ArrowUp: () => level(-1).find(({ path }) => path.every((frame, at) => frame === here.path[at])),
      ArrowDown: () => level(1).find(({ path }) => here.path.every((frame, at) => frame === path[at])),
    };
    const { node, branch } = moves[/** @type {keyof moves} */ (event.key)]() ?? here;
    node.focus();
    const { left, bottom } = node.getBoundingClientRect();
    showTip(left, bottom - 12, this.describe(branch));
  }

  /** @param {Branch} branch */
  oldAndNew({ total, other }) {
    return view.width === "old" ? [total, other] : [other, total];
  }

  /** @param {Branch} branch */
  growth(branch) {
    const [before, after] = this.oldAndNew(branch);
    const size = amount(Math.abs(after - before), this.measure);
    return `${branch.marks ? "~" : ""}${after < before ? "-" : "+"}${size}`;
  }

  /** @param {Branch} branch */
  describe(branch) {
    const { names, kinds, before } = this.data.tree;
    /** @type {(what: string, value: number) => string} */
    const line = (what, value) =>
      `${what} ${amount(value, this.measure, branch.marks)}${before ? "" : ` (${percent(value / this.whole)})`}`;
    const [old, now] = this.oldAndNew(branch);
    const figures = before
      ? [line("old", old), line("new", now), `change ${this.growth(branch)}`]
      : [line(view.inverted ? "self, by way of this frame:" : "total", branch.total)];
    return [
      names[branch.frame],
      branch.frame ? `${KINDS[kinds[branch.frame]].label} · ${this.measure.label}` : this.measure.label,
      ...figures,
      before || view.inverted ? "" : line("self", branch.own),
      branch.marks & INEXACT ? "Inexact: the table says why." : "",
      branch.marks & ESTIMATED ? "Estimated at the edges of the range." : "",
    ];
  }

  /** @param {Branch} branch
   * @param {number[]} path
   * @param {number} left
   * @param {number} width
   */
  place(branch, path, left, width, isAbove = false) {
    const { names, kinds, before } = this.data.tree;
    const name = names[branch.frame];
    const zoom = () => change({ frame: path.join("."), row: path.length && !before ? name : "", span: "" });
    const pixels = width * this.pixels;
    const node = button("", `frame ${path.join(".")}`, zoom, "frame");
    if (pixels < LEAST_FOR_TEXT) node.setAttribute("aria-label", name);
    else {
      const sum = before ? this.growth(branch) : amount(branch.total, this.measure, branch.marks);
      const room = pixels / CHARACTER;
      const text = shortened(name, Math.min(room - 1, WIDEST_NAME));
      node.append(text.length + sum.length + 4 < room ? `${text}  ${sum}` : text);
    }
    node.tabIndex = -1;
    node.classList.toggle("inexact", !isAbove && (branch.marks & INEXACT) !== 0);
    node.classList.toggle("chosen", path.length > 0 && name === view.row);
    node.style.cssText = `left: ${100 * left}%; width: ${100 * width}%; top: ${path.length * ROW}px`;
    if (this.matches?.[branch.frame] && path.length) node.classList.add("match");
    else if (isAbove || this.matches || !path.length) node.classList.add("plain");
    else {
      const [old, now] = this.oldAndNew(branch);
      node.style.backgroundColor = before ? colourOfChange(old, now) : colourOf(kinds[branch.frame], name);
    }
    this.placed.push({ branch, path, left, width, node });
    return node;
  }

  /** Place the frames level by level, so that the deepest frames are the ones left out of a very large graph.
   * @param {Branch} root
   */
  layOut(root) {
    let focus = root;
    /** @type {number[]} */
    let path = [];
    for (const frame of view.frame.split(".").filter(Boolean).map(Number)) {
      const child = focus.children().find((each) => each.frame === frame);
      if (!child) break;
      this.place(focus, path, 0, 1, true);
      [focus, path] = [child, [...path, frame]];
    }
    const first = this.placed.length;
    this.place(focus, path, 0, 1).tabIndex = 0;
    const least = (LEAST_PIXELS / this.pixels) * focus.total;
    const fillers = [];
    let depth = 0;
    for (let at = first; at < this.placed.length; at++) {
      let { branch, path, left } = this.placed[at];
      const all = branch.children();
      const wide = this.placed.length < MOST_FRAMES ? all.filter((child) => child.total >= least) : [];
      let rest = all.reduce((sum, child) => sum + child.total, 0);
      for (const child of wide.sort((a, b) => b.total - a.total)) {
        this.place(child, [...path, child.frame], left, child.total / focus.total);
        left += child.total / focus.total;
        rest -= child.total;
      }
      depth = Math.max(depth, path.length + Number(rest >= least));
      if (rest < least) continue;
      const filler = element("div", counted(all.length - wide.length, "more frame"), "frame plain");
      filler.title = `${filler.textContent}: ${amount(rest, this.measure)}. Zoom to their caller, or see the table.`;
      filler.style.cssText = `left: ${100 * left}%; width: ${(100 * rest) / focus.total}%`;
      filler.style.top = `${(path.length + 1) * ROW}px`;
      fillers.push(filler);
    }
    this.area.style.height = `${(depth + 1) * ROW}px`;
    this.area.replaceChildren(...this.placed.map(({ node }) => node), ...fillers);
  }

  legend() {
    const { kinds, before } = this.data.tree;
    const shown = new Set(this.placed.filter(({ path }) => path.length).map(({ branch }) => kinds[branch.frame]));
    const items = before
      ? [
          ["grew", colourOfChange(0, 1)],
          ["shrank", colourOfChange(1, 0)],
        ]
      : [...shown].sort().map((kind) => [KINDS[kind].label, colourOf(kind)]);
    return items.map(([label, colour]) => {
      const item = element("span", label);
      item.style.setProperty("--swatch", colour);
      return item;
    });
  }

  /** @param {Weights} weights
   * @param {Measure} measure
   * @param {boolean} isNarrowed
   */
  draw(weights, measure, isNarrowed) {
    const { names, before } = this.data.tree;
    const sought = view.find.trim().toLowerCase();
    this.matches = sought ? names.map((name) => name.toLowerCase().includes(sought)) : null;
    [this.measure, this.whole, this.placed] = [measure, weights.total[0], []];
    this.pixels = this.area.clientWidth;
    inputById("flame-search").value = view.find;
    byId("flame-clear").hidden = !view.find;
    byId("flame-invert").setAttribute("aria-pressed", String(Boolean(view.inverted)));
    if (before) {
      const choose = (at = 0) => change({ width: at ? "" : "old" });
      choice(byId("flame-width"), ["Old", "New"], Number(view.width !== "old"), choose);
    }
    const leftOut = view.brief ? this.data.tree.isRuntime : null;
    byId("flame-brief").setAttribute("aria-pressed", String(Boolean(leftOut)));
    let hint = `Width is ${measure.label}${before ? ` in the ${view.width === "old" ? "old" : "new"} trace` : ""}.`;
    if (this.matches) hint = `${percent(weights.under(this.matches) / this.whole)} of ${measure.label} matches.`;
    byId("flame-hint").textContent = this.whole ? hint : "";
    if (this.whole) this.layOut(view.inverted ? weights.inverted(leftOut) : weights.downward(leftOut));
    else {
      const none = `No stack has a count of ${measure.label}${isNarrowed ? " in this selection" : ""}.`;
      this.area.style.height = "";
      this.area.replaceChildren(element("p", names.length > 1 ? none : this.data.advice.flame, "empty"));
    }
    byId("flame-legend").replaceChildren(...this.legend());
  }
}
