// Numbers as text.

const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const ROUNDED = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
/** @type {[number, string][]} */
const UNITS = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
  [1, "ns"],
];

export const TIME = "(time)";
export const ABSENT = "–";
export const whole = WHOLE.format;
export const compact = COMPACT.format;

/** @param {number} value */
export const approximate = (value) => (Math.abs(value) >= 1000 ? WHOLE : ROUNDED).format(value);

/** @param {number} share */
export const percent = (share) => `${(100 * share).toFixed(1)}%`;

/** @param {number} ns */
const unitFor = (ns) => UNITS.find(([scale]) => Math.abs(ns) >= scale) ?? UNITS[3];

/** @param {number} ns */
export function duration(ns) {
  const [scale, unit] = unitFor(ns);
  return `${approximate(ns / scale)} ${unit}`;
}

/** A point in time, with enough digits to tell it from one that is `step` later.
 * @param {number} ns
 * @param {number} step
 */
export function moment(ns, step, largest = ns) {
  const [scale, unit] = unitFor(largest);
  const digits = Math.max(0, Math.ceil(Math.log10(scale / Math.max(1, step)) - 1e-9));
  return `${(ns / scale).toFixed(digits)} ${unit}`;
}

/** @param {number} value
 * @param {Measure} measure
 * @param {number | boolean} [isInexact]
 */
export const amount = (value, measure, isInexact) =>
  (isInexact ? "~" : "") + (measure.isTime ? duration(value) : whole(value));

/** Time is shown as a share of the time that passed, and any other count per second.
 * @param {number} perNs
 * @param {Measure} measure
 */
export const rate = (perNs, measure) => (measure.isTime ? percent(perNs) : `${approximate(perNs * 1e9)} per second`);

/** @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${whole(count)} ${noun}${Math.round(count) === 1 ? "" : "s"}`;
