// Shorten a C++ or Rust name so that the function's own name stays in view.

/** The usual width of a character, in pixels. */
export const CHARACTER = 7;
/** How many characters fit in a list beside the table, and in a button of the header. */
export const NARROW = 40;

const INNERMOST_ARGUMENTS = /(?<=\w)<[^<>]*>/g;
const DEEPEST_ARGUMENTS = 32;
const FIRST_SCOPE = /^(?:[^:(<{]|\([^()]*\)|<[^<>]*>|\{[^{}]*\})+::(?=.)/;

/** Leave out template arguments from the innermost on, as columns.py does for the terminal.
 * If that is not enough, leave out namespaces and classes from the left.
 * @param {string} name
 * @param {number} width in characters
 */
export function shortened(name, width) {
  let [marked, start] = [name, ""];
  // A name on the page has no NUL of its own.
  const short = () => start + marked.replaceAll("\0", "<...>");
  for (let depth = 0; depth < DEEPEST_ARGUMENTS && marked.includes("<") && short().length > width; depth++) {
    marked = marked.replace(INNERMOST_ARGUMENTS, "\0");
  }
  while (short().length > width && FIRST_SCOPE.test(marked)) [marked, start] = [marked.replace(FIRST_SCOPE, ""), "…"];
  return short();
}
