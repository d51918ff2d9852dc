// The timeline: a counter's rate in all, its rate in each lane, and scheduling, over one axis of time.

class Timeline {
  static LANE = 18;
  static GAP = 26;
  static RATE = 90;
  static THREADS = 12;

  constructor(timelines) {
    this.timelines = timelines;
    this.view = byId("timeline");
    this.showsAll = false;
    const hosts = byId("timeline-host");
    hosts.append(...timelines.map((timeline, at) => element("option", `${at + 1}: ${timeline.host}`)));
    hosts.hidden = timelines.length < 2;
    hosts.onchange = () => this.draw();
    byId("timeline-more").onclick = () => {
      this.showsAll = !this.showsAll;
      this.draw();
    };
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.draw();
  }

  weigh(measure) {
    this.measure = measure;
    this.draw();
  }

  series(lane, key) {
    const amounts = new Float32Array(this.shown.length);
    if (Object.hasOwn(lane.series, key)) {
      const [first, packed] = lane.series[key];
      amounts.set(new Float32Array(Uint8Array.from(atob(packed), (c) => c.charCodeAt(0)).buffer), first);
    }
    return amounts;
  }

  sum(lanes, key) {
    const sums = new Float64Array(this.shown.length);
    for (const lane of lanes) this.series(lane, key).forEach((value, at) => (sums[at] += value));
    return sums;
  }

  // Time is shown as a share of the time that passed, and any other count per second.
  rate(value) {
    return (value / this.shown.width) * (this.measure.isTime ? 100 : 1e9);
  }

  rateText(value) {
    return `${rounded.format(this.rate(value))}${this.measure.isTime ? "%" : " per second"}`;
  }

  // Plotly reads tags and entities in its labels.
  static plain(text) {
    return text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);
  }

  static label(name) {
    return Timeline.plain(name.length > 26 ? `${name.slice(0, 12)}…${name.slice(-13)}` : name);
  }

  ratePanel(lanes, colour) {
    const threads = lanes.filter((lane) => lane.kind === "thread");
    const summed = threads.length ? threads : lanes;
    const sums = this.sum(summed, this.measure.key);
    const doubts = this.sum(summed, "(inexact)");
    const who = threads.length ? "all threads" : "all CPUs";
    const y = Array.from(sums, (value) => this.rate(value));
    const doubted = this.x.filter((_, at) => doubts[at]);
    const marker = { color: colour("alarm"), symbol: "line-ns-open", size: 6 };
    const what = this.measure.key === "(time)" ? "time in spans and calls" : this.measure.label;
    return {
      title: `${what}${this.measure.isTime ? ", as a share of elapsed time" : " per second"}, ${who}`
        + (doubted.length ? " (inexact where marked red)" : ""),
      height: Timeline.RATE,
      axis: { rangemode: "tozero", nticks: 4, ...(this.measure.isTime ? { ticksuffix: "%" } : { tickformat: "~s" }) },
      traces: [
        { x: this.x, y, mode: "lines", fill: "tozeroy", fillcolor: colour("wash"), line: { color: colour("accent"), width: 1.2, shape: "hvh" } },
        { x: doubted, y: doubted.map(() => 0), mode: "markers", marker, cliponaxis: false },
      ],
      describe: (_, at) => [who, `${doubts[at] ? "~" : ""}${this.rateText(sums[at])}`],
    };
  }

  lanePanel(title, lanes, z, scale, describe) {
    const rows = lanes.map((_, row) => row);
    return {
      title,
      height: Timeline.LANE * lanes.length,
      axis: {
        range: [lanes.length - 0.5, -0.5],
        tickvals: rows,
        ticktext: lanes.map((lane) => Timeline.label(lane.name)),
        showgrid: false,
      },
      traces: [{ type: "heatmap", x0: this.x[0], dx: 2 * this.x[0], y0: 0, dy: 1, z, ygap: 3, showscale: false, ...scale }],
      describe: (row, at) => [lanes[row].name, ...describe(row, at)],
    };
  }

  counterPanel(lanes, colour) {
    const amounts = lanes.map((lane) => this.series(lane, this.measure.key));
    const doubts = lanes.map((lane) => this.series(lane, "(inexact)"));
    // One burst would otherwise leave all the rest too pale to see.
    const z = amounts.map((series) => Array.from(series, (value) => (value ? Math.sqrt(value) : null)));
    const scale = { zmin: 0, zmax: Math.max(...z.map((row) => Math.max(...row))), colorscale: [[0, colour("wash")], [1, colour("accent")]] };
    const describe = (row, at) => [`${doubts[row][at] ? "~" : ""}${this.rateText(amounts[row][at])}`];
    return this.lanePanel("the same for each, stronger where it is higher", lanes, z, scale, describe);
  }

  schedulingPanel(lanes, colour) {
    const shares = (key) => lanes.map((lane) => this.series(lane, key).map((ns) => ns / this.shown.width));
    const [running, waiting] = [shares("(running)"), shares("(waiting)")];
    const z = running.map((series, row) =>
      Array.from(series, (share, at) => (share >= waiting[row][at] ? share || null : -waiting[row][at])));
    const scale = { zmin: -1, zmax: 1, colorscale: [[0, colour("waiting")], [0.5, colour("page")], [1, colour("running")]] };
    const describe = (row, at) => [
      `running ${percent(running[row][at])}`,
      lanes[row].kind === "thread" && `waiting for a CPU ${percent(waiting[row][at])}`,
    ];
    return this.lanePanel("scheduling: running (green) or waiting for a CPU (orange)", lanes, z, scale, describe);
  }

  panels(colour) {
    const having = (...keys) => this.shown.lanes.filter((lane) => keys.some((key) => Object.hasOwn(lane.series, key)));
    const threadsOf = (lanes) => lanes.filter((lane) => lane.kind === "thread");
    const some = (lanes) => {
      const hidden = new Set(this.showsAll ? [] : threadsOf(lanes).slice(Timeline.THREADS));
      return lanes.filter((lane) => !hidden.has(lane));
    };
    const scheduled = having("(running)", "(waiting)");
    const counted = having(this.measure.key);
    const most = Math.max(threadsOf(counted).length, threadsOf(scheduled).length);
    byId("timeline-more").hidden = most <= Timeline.THREADS;
    byId("timeline-more").textContent = this.showsAll ? "Show the busiest" : `Show all ${most}`;
    return [
      ...(counted.length ? [this.ratePanel(counted, colour), this.counterPanel(some(counted), colour)] : []),
      ...(scheduled.length ? [this.schedulingPanel(some(scheduled), colour)] : []),
    ];
  }

  draw() {
    const { view } = this;
    const index = byId("timeline-host").selectedIndex;
    const shown = (this.shown = this.timelines[index] ?? { lanes: [], width: 1, length: 0 });
    const [scale, unit] = unitFor((shown.width * shown.length) / 2);
    this.x = Array.from({ length: shown.length }, (_, at) => ((at + 0.5) * shown.width) / scale);
    const style = getComputedStyle(document.body);
    const colour = (name) => style.getPropertyValue(`--${name}`).trim();
    const panels = this.panels(colour);
    if (!panels.length) {
      Plotly.purge(view);
      byId("timeline-more").hidden = true;
      byId("timeline-hint").textContent = view.style.height = "";
      return view.replaceChildren(element("p", `No thread or CPU has a count of ${this.measure.label}.`, "empty"));
    }
    const start = new Date(shown.startMs).toISOString().replace("T", " ").slice(0, 19);
    byId("timeline-hint").textContent =
      `From ${start} UTC, in steps of ${duration(shown.width)}. Drag to zoom, double-click to go back.`;
    const height = panels.reduce((sum, panel) => sum + Timeline.GAP + panel.height, 0);
    const axis = { gridcolor: colour("line"), zeroline: false };
    const layout = {
      height: height + 24,
      margin: { l: 150, r: 8, t: 0, b: 24 },
      font: { family: style.fontFamily, size: 11, color: colour("faint") },
      paper_bgcolor: colour("card"),
      plot_bgcolor: colour("card"),
      showlegend: false,
      hovermode: "closest",
      hoverdistance: -1,
      uirevision: index + 1,
      annotations: [],
      xaxis: { ...axis, anchor: "free", position: 0, range: [0, (shown.length * shown.width) / scale], ticksuffix: ` ${unit}` },
    };
    let top = height;
    const owners = [];
    const traces = panels.flatMap((panel, at) => {
      top -= Timeline.GAP + panel.height;
      const domain = [top / height, (top + panel.height) / height];
      const number = at ? at + 1 : "";
      layout[`yaxis${number}`] = { ...axis, ...panel.axis, domain, fixedrange: true, automargin: true };
      const text = Timeline.plain(panel.title);
      const place = { xref: "paper", yref: "paper", x: 0, y: domain[1], xanchor: "left", yanchor: "bottom" };
      layout.annotations.push({ ...place, text, showarrow: false, font: { color: colour("ink") } });
      owners.push(...panel.traces.map(() => panel));
      return panel.traces.map((trace) => ({ ...trace, yaxis: `y${number}`, hoverinfo: "none" }));
    });
    view.querySelector(".empty")?.remove();
    view.style.height = `${layout.height}px`;
    Plotly.react(view, traces, layout, { displayModeBar: false, responsive: true, showTips: false, doubleClick: "reset" });
    view.removeAllListeners("plotly_hover");
    view.removeAllListeners("plotly_unhover");
    view.on("plotly_unhover", hideTip);
    view.on("plotly_hover", ({ event, points: [point] }) => {
      const lines = owners[point.curveNumber].describe(point.y, Math.floor((point.x * scale) / shown.width));
      showTip(event, [...lines, `at ${duration(point.x * scale)}`]);
    });
  }
}
