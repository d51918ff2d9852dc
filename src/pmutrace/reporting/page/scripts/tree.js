// The call tree, weighed by one measure within the scope.

import { INEXACT, sumBy } from "page/intervals.js";

/** A frame of the flame graph. `other` is the total in the other trace of a comparison.
 * @typedef {{frame: number, total: number, own: number, other: number, marks: number, children: () => Branch[]}} Branch
 */

/** @type {WeakMap<TreeData, Float64Array>} */
const framesOfPrograms = new WeakMap();

/** For each node, the innermost frame of its stack that is not the kernel's or the runtime's, or else its own.
 * @param {TreeData} data
 */
export function programFrames(data) {
  const known = framesOfPrograms.get(data);
  if (known) return known;
  const { parent, frame, kinds, isRuntime } = data;
  const found = new Float64Array(frame.length);
  for (let node = 1; node < frame.length; node++) {
    found[node] = isRuntime[node] || kinds[frame[node]] === "kernel" ? found[parent[node]] : frame[node];
  }
  const frames = found.map((each, node) => each || frame[node]);
  framesOfPrograms.set(data, frames);
  return frames;
}

export class Tree {
  /** @param {TreeData} data */
  constructor(data) {
    this.data = data;
    this.size = data.parent.length;
    /** For each node, the first one that is not below it. */
    this.next = Uint32Array.from(data.parent, (_, node) => node + 1);
    for (let node = this.size - 1; node > 0; node--) {
      this.next[data.parent[node]] = Math.max(this.next[data.parent[node]], this.next[node]);
    }
    /** A recursive call is counted in its outermost frame. */
    this.isOutermost = new Uint8Array(this.size);
    const openUntil = new Uint32Array(data.names.length);
    for (let node = 1; node < this.size; node++) {
      if (node < openUntil[data.frame[node]]) continue;
      this.isOutermost[node] = 1;
      openUntil[data.frame[node]] = this.next[node];
    }
  }

  /** @param {Float64Array} own */
  totals(own) {
    const total = Float64Array.from(own);
    for (let node = this.size - 1; node > 0; node--) total[this.data.parent[node]] += total[node];
    return total;
  }

  /** @param {string} measure
   * @param {Scope | null} scope
   */
  weigh(measure, scope, isOldFirst = false) {
    const { data } = this;
    if (scope?.isNarrowed) {
      const { stacks } = scope.trace;
      return new Weights(this, sumBy(stacks, measure, scope, stacks.tag, this.size), null);
    }
    const marks = Uint8Array.from(data.inexact[measure], (isInexact) => isInexact * INEXACT);
    const [own, before] = [data.own[measure], data.before?.[measure] ?? null];
    if (isOldFirst && before) return new Weights(this, { amounts: before, marks }, own);
    return new Weights(this, { amounts: own, marks }, before);
  }
}

export class Weights {
  /** @param {Tree} tree
   * @param {Sums} sums
   * @param {Float64Array | null} other
   */
  constructor(tree, sums, other) {
    this.tree = tree;
    this.own = sums.amounts;
    this.ownMarks = sums.marks;
    this.total = tree.totals(this.own);
    this.marks = Uint8Array.from(sums.marks);
    for (let node = tree.size - 1; node > 0; node--) this.marks[tree.data.parent[node]] |= this.marks[node];
    this.otherOwn = other;
    this.other = other && tree.totals(other);
  }

  /** Callers above the frames that they call. A frame that is left out is summed in its caller.
   * @param {Float64Array | null} isLeftOut by node
   * @returns {Branch}
   */
  downward(isLeftOut, nodes = [0]) {
    const { next, data } = this.tree;
    const branch = { frame: data.frame[nodes[0]], total: 0, own: 0, other: 0, marks: 0 };
    /** @type {Map<number, number[]>} */
    const below = new Map();
    for (const node of nodes) {
      branch.total += this.total[node];
      branch.own += this.own[node];
      branch.other += this.other?.[node] ?? 0;
      branch.marks |= this.marks[node];
      for (let child = node + 1; child < next[node]; child = isLeftOut?.[child] ? child + 1 : next[child]) {
        if (isLeftOut?.[child]) branch.own += this.own[child];
        else if (!this.total[child] && !this.other?.[child]) continue;
        else if (below.has(data.frame[child])) below.get(data.frame[child])?.push(child);
        else below.set(data.frame[child], [child]);
      }
    }
    const children = () => [...below.values()].map((group) => this.downward(isLeftOut, group));
    return { ...branch, children: () => children().filter(({ total }) => total) };
  }

  /** The inverted graph: the frames with self counts are on top, and their callers are below.
   * @param {Float64Array | null} isLeftOut
   * @returns {Branch}
   */
  inverted(isLeftOut) {
    const { parent } = this.tree.data;
    /** The nearest node that is shown, from each on. */
    const shown = new Uint32Array(this.tree.size);
    const leaves = [];
    for (let node = 1; node < this.tree.size; node++) {
      shown[node] = isLeftOut?.[node] ? shown[parent[node]] : node;
      if (this.own[node] || this.otherOwn?.[node]) leaves.push(node);
    }
    return { ...this.downward(null), children: this.#grouping(leaves, leaves, shown) };
  }

  /** @param {number[]} leaves
   * @param {number[]} reached for each leaf, how far up its stack the branch has come
   * @param {Uint32Array} shown
   * @returns {() => Branch[]}
   */
  #grouping(leaves, reached, shown) {
    const { frame, parent } = this.tree.data;
    return () => {
      /** @type {Map<number, Branch & {leaves: number[], above: number[]}>} */
      const groups = new Map();
      reached.forEach((from, at) => {
        const node = shown[from];
        if (!node) return;
        let group = groups.get(frame[node]);
        if (!group) {
          const children = () => this.#grouping(fresh.leaves, fresh.above, shown)();
          /** @type {Branch & {leaves: number[], above: number[]}} */
          const fresh = { frame: frame[node], total: 0, own: 0, other: 0, marks: 0, leaves: [], above: [], children };
          group = fresh;
          groups.set(frame[node], group);
        }
        const leaf = leaves[at];
        group.total += this.own[leaf];
        group.own += node === shown[leaf] ? this.own[leaf] : 0;
        group.other += this.otherOwn?.[leaf] ?? 0;
        group.marks |= this.ownMarks[leaf];
        group.leaves.push(leaf);
        group.above.push(parent[node]);
      });
      return [...groups.values()].filter((group) => group.total);
    };
  }

  /** The sum of what lies in or under the frames that match.
   * @param {boolean[]} matches
   */
  under(matches) {
    let sum = 0;
    for (let node = 1; node < this.tree.size; ) {
      const isMatch = matches[this.tree.data.frame[node]];
      if (isMatch) sum += this.total[node];
      node = isMatch ? this.tree.next[node] : node + 1;
    }
    return sum;
  }
}
