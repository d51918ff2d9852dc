// Make and find elements. Text from a trace reaches the document only as textContent.

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
export const inputById = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 */
export function element(tag, text = "", className = "") {
  const made = document.createElement(tag);
  made.textContent = text;
  if (className) made.className = className;
  return made;
}

/** @param {string} text
 * @param {string} key identifies the button, so that it can keep the focus after a redraw
 * @param {(event: MouseEvent) => void} onClick
 */
export function button(text, key, onClick, className = "") {
  const made = element("button", text, className);
  made.dataset.key = key;
  made.onclick = onClick;
  return made;
}

/** Let a click anywhere in a table's row press its button, unless the reader is selecting text.
 * @param {HTMLTableRowElement} row
 */
export function makeClickable(row) {
  const target = row.querySelector("button");
  if (!target) return;
  row.classList.add("clickable");
  row.onclick = (event) => {
    if (event.target === target || getSelection()?.type === "Range") return;
    target.focus({ preventScroll: true });
    target.click();
  };
}

/** A row of buttons of which one is pressed.
 * @param {HTMLElement} container
 * @param {string[]} labels
 * @param {number} chosen
 * @param {(at: number) => void} onChoose
 */
export function choice(container, labels, chosen, onChoose) {
  const buttons = labels.map((label, at) => {
    const made = button(label, `${container.id} ${at}`, () => onChoose(at));
    made.setAttribute("aria-pressed", String(at === chosen));
    return made;
  });
  container.replaceChildren(...buttons);
}

/** Redraw, and give the focus back to the element that replaces the one that had it.
 * @param {() => void} draw
 */
export function keepingFocus(draw) {
  const before = /** @type {HTMLElement | null} */ (document.activeElement);
  const [key, section] = [before?.dataset.key, before?.closest("section")];
  draw();
  if (!key || before === document.activeElement) return;
  const same = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
  /** @type {HTMLElement | undefined} */ (same ?? section)?.focus({ preventScroll: true });
}

/** A colour of the style sheet, in the present scheme.
 * @param {string} name
 */
export const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
