// What the page's parts share. Text from a trace reaches the document only as textContent.

const byId = (id) => document.getElementById(id);

function element(tag, text = "", className = "") {
  const made = document.createElement(tag);
  made.textContent = text;
  if (className) made.className = className;
  return made;
}

const whole = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const rounded = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });
const DURATIONS = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]];

const approximate = (value) => (Math.abs(value) >= 1000 ? whole : rounded).format(value);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const unitFor = (ns) => DURATIONS.find(([scale]) => ns >= scale) ?? DURATIONS.at(-1);

function duration(ns) {
  const [scale, unit] = unitFor(ns);
  return `${approximate(ns / scale)} ${unit}`;
}

const amount = (value, measure) => (measure.isTime ? duration(value) : whole.format(value));

function showTip(pointer, lines) {
  const tip = byId("tip");
  tip.replaceChildren(...lines.filter(Boolean).map((line) => element("div", line)));
  tip.hidden = false;
  tip.style.left = tip.style.top = "0";
  const { width, height } = tip.getBoundingClientRect();
  const fitsBelow = pointer.clientY + height + 24 < innerHeight;
  tip.style.left = `${Math.max(0, Math.min(pointer.clientX + 14, innerWidth - width - 20))}px`;
  tip.style.top = `${fitsBelow ? pointer.clientY + 18 : pointer.clientY - height - 10}px`;
}

function hideTip() {
  byId("tip").hidden = true;
}

// A row of buttons of which one is pressed.
function choice(container, labels, first, onChoose) {
  const buttons = labels.map((label) => element("button", label));
  const choose = (chosen) => {
    buttons.forEach((button, at) => button.setAttribute("aria-pressed", at === chosen));
    onChoose(chosen);
  };
  buttons.forEach((button, at) => (button.onclick = () => choose(at)));
  container.replaceChildren(...buttons);
  choose(first);
}
