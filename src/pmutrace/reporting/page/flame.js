// The flame graph. Only frames wide enough to see are in the document, so any tree draws quickly.

class Flame {
  static ROW = 23;
  static LEAST_PIXELS = 2;

  constructor(tree) {
    this.tree = tree;
    this.parent = [];
    this.children = tree.depth.map(() => []);
    const path = [];
    tree.depth.forEach((depth, node) => {
      path[depth] = node;
      this.parent[node] = depth ? path[depth - 1] : -1;
      if (depth) this.children[path[depth - 1]].push(node);
    });
    this.focus = 0;
    this.view = byId("flame");
    const nodeAt = (event) => Number(event.target.dataset.node ?? -1);
    this.view.onclick = (event) => nodeAt(event) >= 0 && this.zoom(nodeAt(event));
    this.view.onmousemove = (event) => (nodeAt(event) < 0 ? hideTip() : showTip(event, this.describe(nodeAt(event))));
    this.view.onmouseleave = hideTip;
    byId("flame-search").oninput = () => this.draw();
    addEventListener("resize", () => this.draw());
    addEventListener("keydown", (event) => event.key === "Escape" && this.zoom(0));
  }

  name(node) {
    return node ? this.tree.names[this.tree.name[node]] : "all";
  }

  weigh(measure) {
    this.measure = measure;
    this.own = this.tree.own[measure.key];
    this.total = Float64Array.from(this.own);
    this.inexact = new Uint8Array(this.own.length);
    for (const node of this.tree.inexact[measure.key]) this.inexact[node] = 1;
    for (let node = this.own.length - 1; node > 0; node--) {
      this.total[this.parent[node]] += this.total[node];
      this.inexact[this.parent[node]] |= this.inexact[node];
    }
    this.zoom(this.total[this.focus] ? this.focus : 0);
  }

  zoom(node) {
    this.focus = node;
    this.draw();
  }

  describe(node) {
    const mark = this.inexact[node] ? "~" : "";
    const line = (what, value) => `${what} ${mark}${amount(value, this.measure)} (${percent(value / this.total[0])})`;
    return [
      this.name(node),
      this.measure.label,
      line("total", this.total[node]),
      line("self", this.own[node]),
      mark && "Inexact: the table says why.",
    ];
  }

  // Which names hold the text that is sought, and how much lies under them.
  search(text) {
    const matches = this.tree.names.map((name) => name.toLowerCase().includes(text));
    const isUnder = new Uint8Array(this.own.length);
    let sum = 0;
    for (let node = 1; node < this.own.length; node++) {
      isUnder[node] = isUnder[this.parent[node]] || matches[this.tree.name[node]];
      if (isUnder[node]) sum += this.own[node];
    }
    return { matches, sum };
  }

  frame(node, left, width, found) {
    const isAbove = node === 0 || this.tree.depth[node] < this.tree.depth[this.focus];
    const sum = `${this.inexact[node] ? "~" : ""}${amount(this.total[node], this.measure)}`;
    const frame = element("button", this.name(node), "frame");
    if (width * this.pixels > 7 * (frame.textContent.length + sum.length + 4)) frame.append(`  ${sum}`);
    frame.dataset.node = node;
    frame.classList.toggle("above", isAbove);
    frame.classList.toggle("inexact", !isAbove && this.inexact[node] === 1);
    frame.classList.toggle("dim", !isAbove && found !== null && !found.matches[this.tree.name[node]]);
    frame.style.left = `${100 * left}%`;
    frame.style.width = `${100 * width}%`;
    frame.style.top = `${this.tree.depth[node] * Flame.ROW}px`;
    if (width * this.pixels < 24) frame.style.color = "transparent";
    if (!isAbove) frame.style.backgroundColor = Flame.colour(this.name(node));
    return frame;
  }

  static colour(name) {
    let hash = 0;
    for (const character of name) hash = Math.imul(hash ^ character.codePointAt(0), 0x01000193) >>> 0;
    return `hsl(${12 + ((hash >>> 8) % 36)} 92% ${66 + ((hash >>> 20) % 10)}%)`;
  }

  draw() {
    const { total, focus, view } = this;
    if (!total[0]) {
      const cause = total.length > 1
        ? `No stack has a count of ${this.measure.label}.`
        : "This trace has no stacks. Record spans, --calls, system calls or a sampled event.";
      byId("flame-hint").textContent = view.style.height = "";
      return view.replaceChildren(element("p", cause, "empty"));
    }
    const sought = byId("flame-search").value.trim().toLowerCase();
    const found = sought ? this.search(sought) : null;
    byId("flame-hint").textContent = found
      ? `${percent(found.sum / total[0])} of ${this.measure.label} is in frames that match.`
      : `Width is ${this.measure.label}. Click a frame to zoom.`;
    this.pixels = view.clientWidth;
    const frames = document.createDocumentFragment();
    for (let node = this.parent[focus]; node >= 0; node = this.parent[node]) frames.prepend(this.frame(node, 0, 1, found));
    const least = (Flame.LEAST_PIXELS / this.pixels) * total[focus];
    let deepest = 0;
    for (const pending = [[focus, 0]]; pending.length; ) {
      let [node, before] = pending.pop();
      frames.append(this.frame(node, before / total[focus], total[node] / total[focus], found));
      deepest = Math.max(deepest, this.tree.depth[node]);
      const visible = this.children[node].filter((child) => total[child] >= least);
      for (const child of visible.sort((a, b) => total[b] - total[a])) {
        pending.push([child, before]);
        before += total[child];
      }
      const narrow = this.children[node].filter((child) => total[child] && total[child] < least);
      const rest = narrow.reduce((sum, child) => sum + total[child], 0);
      if (rest < least) continue;
      const filler = element("div", `${whole.format(narrow.length)} narrow frames`, "frame above");
      const top = (this.tree.depth[node] + 1) * Flame.ROW;
      filler.title = `${filler.textContent}: ${amount(rest, this.measure)}`;
      filler.style.cssText = `left: ${percent(before / total[focus])}; width: ${percent(rest / total[focus])};`;
      filler.style.top = `${top}px`;
      frames.append(filler);
      deepest = Math.max(deepest, this.tree.depth[node] + 1);
    }
    view.style.height = `${(deepest + 1) * Flame.ROW}px`;
    view.replaceChildren(frames);
  }
}
