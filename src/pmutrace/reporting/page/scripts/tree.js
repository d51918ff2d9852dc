// The call tree, weighed by one measure within the scope.

import { INEXACT, sumBy } from "page/stretches.js";

/** A frame of the flame graph. `other` is the total in the other trace of a comparison.
 * @typedef {{frame: number, total: number, own: number, other: number, doubts: number, children: () => Branch[]}} Branch
 */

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
    const doubts = Uint8Array.from(data.inexact[measure], (isInexact) => isInexact * INEXACT);
    const [own, before] = [data.own[measure], data.before?.[measure] ?? null];
    if (isOldFirst && before) return new Weights(this, { amounts: before, doubts }, own);
    return new Weights(this, { amounts: own, doubts }, before);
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
    this.ownDoubts = sums.doubts;
    this.total = tree.totals(this.own);
    this.doubts = Uint8Array.from(sums.doubts);
    for (let node = tree.size - 1; node > 0; node--) this.doubts[tree.data.parent[node]] |= this.doubts[node];
    this.otherOwn = other;
    this.other = other && tree.totals(other);
  }

  /** Callers above the frames that they call.
   * @returns {Branch}
   */
  downward(node = 0) {
    const { next, data } = this.tree;
    const children = () => {
      const found = [];
      for (let child = node + 1; child < next[node]; child = next[child]) {
        if (this.total[child]) found.push(this.downward(child));
      }
      return found;
    };
    const [total, own, doubts] = [this.total[node], this.own[node], this.doubts[node]];
    return { frame: data.frame[node], total, own, doubts, other: this.other?.[node] ?? 0, children };
  }

  /** The frames that counted, above their callers.
   * @returns {Branch}
   */
  inverted() {
    const leaves = [];
    for (let node = 1; node < this.tree.size; node++) if (this.own[node] || this.otherOwn?.[node]) leaves.push(node);
    const children = this.#grouping(leaves, leaves);
    return { ...this.downward(), children };
  }

  /** @param {number[]} leaves
   * @param {number[]} reached for each leaf, how far up its stack the branch has come
   * @returns {() => Branch[]}
   */
  #grouping(leaves, reached) {
    const { frame, parent } = this.tree.data;
    return () => {
      /** @type {Map<number, Branch & {leaves: number[], above: number[]}>} */
      const groups = new Map();
      reached.forEach((node, at) => {
        if (!node) return;
        let group = groups.get(frame[node]);
        if (!group) {
          const children = () => this.#grouping(fresh.leaves, fresh.above)();
          /** @type {Branch & {leaves: number[], above: number[]}} */
          const fresh = { frame: frame[node], total: 0, own: 0, other: 0, doubts: 0, leaves: [], above: [], children };
          group = fresh;
          groups.set(frame[node], group);
        }
        const leaf = leaves[at];
        group.total += this.own[leaf];
        group.own += node === leaf ? this.own[leaf] : 0;
        group.other += this.otherOwn?.[leaf] ?? 0;
        group.doubts |= this.ownDoubts[leaf];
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
