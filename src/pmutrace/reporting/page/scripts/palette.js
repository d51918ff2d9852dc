// The colours of frames and slices: a hue for each kind, varied a little by name. All take dark text.

/** @type {Record<Kind, {label: string, hue: number, saturation: number}>} */
export const KINDS = {
  span: { label: "span", hue: 208, saturation: 78 },
  function: { label: "call", hue: 172, saturation: 52 },
  syscall: { label: "system call", hue: 345, saturation: 80 },
  python: { label: "Python", hue: 112, saturation: 48 },
  native: { label: "native", hue: 47, saturation: 88 },
  kernel: { label: "kernel", hue: 18, saturation: 92 },
  other: { label: "other", hue: 250, saturation: 25 },
};
export const FRAME_INK = "#14181f";

/** @param {Kind} kind */
export function colourOf(kind, name = "") {
  let hash = 0;
  for (let at = 0; at < name.length; at++) hash = Math.imul(hash ^ name.charCodeAt(at), 0x01000193) >>> 0;
  const { hue, saturation } = KINDS[kind];
  const [turn, lightness] = name ? [((hash >>> 8) % 17) - 8, 66 + ((hash >>> 20) % 15)] : [0, 72];
  return `hsl(${hue + turn} ${saturation}% ${lightness}%)`;
}

/** Red for what grew and blue for what shrank, stronger where the change is larger.
 * @param {number} before
 * @param {number} after
 */
export function colourOfChange(before, after) {
  const size = Math.sqrt(Math.abs(after - before) / Math.max(before, after));
  return `hsl(${after > before ? 4 : 212} ${90 * size}% ${88 - 20 * size}%)`;
}
