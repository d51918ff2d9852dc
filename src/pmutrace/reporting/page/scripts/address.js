// The view: all that the reader chose. It lives in the address, so Back works and a link can be shared.

const START = {
  counter: "",
  trace: "",
  from: "",
  to: "",
  threads: "",
  span: "",
  row: "",
  table: "",
  sort: "",
  rising: "",
  filter: "",
  find: "",
  inverted: "",
  brief: "",
  width: "",
  frame: "",
};
const PAUSE_MS = 400;

/** @typedef {typeof START} View */

/** @type {View} */
export const view = { ...START };
/** @type {(gesture?: string) => void} */
let redraw = () => {};
let pending = 0;
let lastGesture = "";

function read() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const key of /** @type {(keyof View)[]} */ (Object.keys(START))) view[key] = given.get(key) ?? "";
}

const hash = () => `#${new URLSearchParams(Object.entries(view).filter(([, value]) => value))}`;

/** Write a change that is still pending to the address. */
function flush() {
  if (pending) history.replaceState(null, "", hash());
  clearTimeout(pending);
  pending = 0;
}

/** @param {(gesture?: string) => void} draw is called now, and whenever the view changes */
export function follow(draw) {
  redraw = draw;
  const arrive = () => {
    clearTimeout(pending);
    pending = 0;
    lastGesture = "";
    read();
    draw();
  };
  addEventListener("popstate", arrive);
  arrive();
}

/** Change the view and redraw. Changes in a row with the same `gesture`, such as typing, are one step for Back.
 * @param {Partial<View>} changes
 */
export function change(changes, gesture = "") {
  const goesOn = gesture !== "" && gesture === lastGesture;
  if (!goesOn) flush();
  const before = hash();
  Object.assign(view, changes);
  if (hash() === before) return;
  lastGesture = gesture;
  // Browsers limit how often the address may change.
  if (goesOn) pending ||= setTimeout(flush, PAUSE_MS);
  else history.pushState(null, "", hash());
  redraw(gesture);
}
