// Unpack what packing.py put into the page.

import { byId } from "page/dom.js";

const ARRAYS = { B: Uint8Array, H: Uint16Array, I: Uint32Array, d: Float64Array };

/** @type {WeakSet<Float64Array>} */
const zeroColumns = new WeakSet();

/** Many columns are all zero, and a loop over them can be skipped.
 * @param {Float64Array} column
 */
export const isAllZero = (column) => zeroColumns.has(column);

/** @returns {Promise<Data>} */
export async function load() {
  const text = atob(byId("data").textContent ?? "");
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const buffer = await new Response(stream).arrayBuffer();
  const start = new DataView(buffer).getUint32(buffer.byteLength - 4, true);
  const json = new TextDecoder().decode(new Uint8Array(buffer, start, buffer.byteLength - 4 - start));
  return /** @type {Data} */ (withColumns(JSON.parse(json), buffer));
}

/** Replace each reference to a column by its numbers.
 * @param {unknown} value
 * @param {ArrayBuffer} buffer
 * @returns {unknown}
 */
function withColumns(value, buffer) {
  if (value === null || typeof value !== "object") return value;
  if (Array.isArray(value)) {
    const isPlain = typeof value[0] !== "object" || Array.isArray(value[0]);
    return isPlain ? value : value.map((item) => withColumns(item, buffer));
  }
  if ("(column)" in value) {
    const [type, offset, count] = /** @type {[keyof ARRAYS | "", number, number]} */ (value["(column)"]);
    if (type) return new Float64Array(new ARRAYS[type](buffer, offset, count));
    const zeros = new Float64Array(count);
    zeroColumns.add(zeros);
    return zeros;
  }
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, withColumns(item, buffer)]));
}
