// The box that says what is pointed at.

import { byId, element } from "page/dom.js";

/** @param {number} x
 * @param {number} y
 * @param {string[]} lines
 */
export function showTip(x, y, lines) {
  const tip = byId("tip");
  tip.replaceChildren(...lines.filter(Boolean).map((line) => element("div", line)));
  tip.hidden = !lines.length;
  tip.style.left = "0";
  tip.style.top = "0";
  const { width, height } = tip.getBoundingClientRect();
  const fitsBelow = y + height + 24 < innerHeight;
  tip.style.left = `${Math.max(0, Math.min(x + 14, document.documentElement.clientWidth - width - 4))}px`;
  tip.style.top = `${Math.max(0, fitsBelow ? y + 18 : y - height - 22)}px`;
}

export function hideTip() {
  byId("tip").hidden = true;
}
