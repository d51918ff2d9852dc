// The tables of rows.

import { change, view } from "page/address.js";
import { button, byId, choice, element, inputById, makeClickable } from "page/dom.js";
import { ABSENT, approximate, counted, duration, percent, whole } from "page/format.js";
import { CHARACTER, shortened } from "page/names.js";
import { narrow } from "page/narrowing.js";
import { toggleThread } from "page/scope.js";

/** @import { Tree } from "page/tree.js" */

const FIRST_ROWS = 30;
/** The room for a name in pixels, and as a share of the window. See `.text` in page.css. */
const [NAME_PIXELS, NAME_SHARE] = [370, 0.33];
/** @type {Record<Exclude<Column["unit"], "text">, (value: number) => string>} */
const FORMATS = {
  count: (value) => (Math.abs(value) < 1 ? approximate : whole)(value),
  time: duration,
  ratio: approximate,
  percent: (value) => `${value.toFixed(1)}%`,
};

/** @param {Column} column */
const keyOf = (column) => `${column.group}:${column.heading}`;

export class Table {
  /** @param {Data} data
   * @param {Tree} tree
   */
  constructor(data, tree) {
    this.data = data;
    this.tree = tree;
    this.area = byId("table");
    this.limit = FIRST_ROWS;
    const search = inputById("table-search");
    search.oninput = () => change({ filter: search.value }, "filter");
    this.area.onkeydown = (event) => {
      const row = /** @type {HTMLElement} */ (event.target).closest("tbody tr");
      const next = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling }[event.key];
      if (next) event.preventDefault();
      next?.querySelector("button")?.focus();
    };
  }

  /** The rows start in the report's order, and follow a counter once one is chosen.
   * @param {Column[]} columns
   * @param {Measure} measure
   * @param {boolean} isNarrowed
   */
  sortedBy(columns, measure, isNarrowed) {
    const ofKey = (/** @type {string | null | undefined} */ key) => columns.filter((column) => column.measure === key);
    let own = view.counter || isNarrowed ? ofKey(measure.key) : [];
    // The order of the whole trace says nothing about a selection.
    if (isNarrowed && !own.length) own = ofKey(columns.find((column) => column.measure)?.measure ?? undefined);
    const chosen = columns.find((column) => keyOf(column) === view.sort);
    return chosen ?? own.find((column) => column.heading === "self") ?? own.at(0);
  }

  /** @param {Column[]} columns
   * @param {Column | undefined} sorted
   */
  order(columns, sorted) {
    const sought = view.filter.trim().toLowerCase();
    const names = columns[0].values;
    const rows = [...names.keys()].filter((row) => !sought || String(names[row]).toLowerCase().includes(sought));
    if (!sorted) return rows;
    const sign = view.rising ? 1 : -1;
    return rows.sort((first, second) => {
      const [a, b] = [sorted.values[first], sorted.values[second]];
      if (a === null || b === null) return Number(a === null) - Number(b === null);
      return a === b ? 0 : a < b ? -sign : sign;
    });
  }

  /** @param {Column[]} columns
   * @param {Column | undefined} sorted
   */
  head(columns, sorted) {
    const [groups, headings] = [element("tr"), element("tr")];
    columns.forEach((column, at) => {
      const isFirst = at > 0 && column.group !== columns[at - 1].group;
      if (at < 2 || isFirst) groups.append(element("th", column.group, isFirst ? "group first" : "group"));
      else groups.cells[groups.cells.length - 1].colSpan++;
      const heading = headings.appendChild(element("th", "", column.unit));
      heading.scope = "col";
      heading.classList.toggle("first", isFirst);
      const isRising = column === sorted ? !view.rising : column.unit === "text";
      const sort = () => change({ sort: keyOf(column), rising: isRising ? "1" : "" });
      heading.append(button(column.heading, `heading ${keyOf(column)}`, sort));
      if (column === sorted) heading.setAttribute("aria-sort", view.rising ? "ascending" : "descending");
    });
    const head = element("thead");
    head.append(groups, headings);
    return head;
  }

  /** @param {Column} column
   * @param {number} row
   * @param {number} largest
   */
  cell(column, row, largest) {
    const [value, marks] = [column.values[row], column.marks[row]];
    const cell = element("td", value === null ? ABSENT : String(value), column.unit);
    if (column.heading === "verdict") cell.dataset.verdict = String(value).replace("?", "");
    if (typeof value === "number" && column.unit !== "text") {
      cell.textContent = `${marks ? "~" : ""}${column.isChange && value > 0 ? "+" : ""}${FORMATS[column.unit](value)}`;
      if (column.unit === "time") cell.title = `${whole(value)} ns`;
      if (largest && value) {
        cell.classList.add("share");
        cell.style.backgroundSize = `${percent(Math.abs(value) / largest)} 100%`;
      }
    }
    if (marks) {
      cell.classList.add("inexact");
      cell.title = [cell.title, ...this.data.reasons.filter((_, bit) => (marks >> bit) & 1)].join("\n").trim();
    }
    return cell;
  }

  /** @param {TableData} table
   * @param {string} name
   * @param {Scope | null} scope
   */
  nameCell(table, name, scope) {
    const cell = element("td", "", "text");
    cell.title = name;
    const text = shortened(name, Math.min(NAME_PIXELS, NAME_SHARE * innerWidth) / CHARACTER);
    const lane = table.holds === "threads" ? scope?.trace.lanes.find((each) => each.name === name) : undefined;
    const choose = () => change({ row: view.row === name ? "" : name, span: "" });
    if (lane) cell.append(button(text, `row ${name}`, () => toggleThread(lane.number), "link"));
    else if (table.holds === "calls" || table.holds === "samples") {
      const made = cell.appendChild(button(text, `row ${name}`, choose, name ? "link" : "link unnamed"));
      made.setAttribute("aria-pressed", String(name !== "" && view.row === name));
    } else cell.textContent = text;
    return cell;
  }

  /** @param {TableData} table
   * @param {number[]} rows
   * @param {Scope | null} scope
   */
  body(table, rows, scope) {
    const { columns } = table;
    const largest = columns.map(({ heading, values }) =>
      ["total", "self", "caused", "change"].includes(heading)
        ? /** @type {number[]} */ (values).reduce((most, value) => Math.max(most, Math.abs(value)), 0)
        : 0,
    );
    const body = element("tbody");
    for (const row of rows) {
      const cells = columns.map((column, at) => {
        if (!at) return this.nameCell(table, String(column.values[row]), scope);
        const cell = this.cell(column, row, largest[at]);
        cell.classList.toggle("first", column.group !== columns[at - 1].group);
        return cell;
      });
      const isChosen = view.row !== "" && columns[0].values[row] === view.row;
      body.appendChild(element("tr", "", isChosen ? "chosen" : "")).append(...cells);
    }
    for (const row of body.rows) makeClickable(row);
    // The rows are one stop for Tab, and the arrow keys move between them.
    const buttons = [...body.querySelectorAll("button")];
    const stop = buttons.find((each) => each.getAttribute("aria-pressed") === "true") ?? buttons[0];
    for (const each of buttons) each.tabIndex = each === stop ? 0 : -1;
    return body;
  }

  /** @param {Measure} measure
   * @param {Scope | null} scope
   */
  draw(measure, scope) {
    const tables = this.data.tables.filter((table) => (table.measure ?? measure.key) === measure.key);
    const hasCounter = (/** @type {TableData} */ { columns }) => columns.some((each) => each.measure === measure.key);
    const at = Math.max(
      0,
      tables.findIndex((table) => (view.table ? table.title === view.table : view.counter && hasCounter(table))),
    );
    const titles = tables.map(({ title }) => title);
    choice(byId("table-tabs"), titles, at, (chosen) => change({ table: titles[chosen], sort: "", rising: "" }));
    inputById("table-search").value = view.filter;
    const [more, caption, empty] = [byId("table-more"), byId("table-caption"), byId("table-empty")];
    empty.hidden = tables.length > 0;
    empty.textContent = this.data.advice.table;
    if (!tables.length) {
      more.hidden = true;
      return this.area.replaceChildren();
    }
    const table = scope?.isNarrowed ? narrow(this.data, tables[at], this.tree, scope) : tables[at];
    const sorted = this.sortedBy(table.columns, measure, scope?.isNarrowed ?? false);
    const rows = this.order(table.columns, sorted);
    this.area.replaceChildren(this.head(table.columns, sorted), this.body(table, rows.slice(0, this.limit), scope));
    const { hiddenRows } = this.data;
    const isCut = hiddenRows > 0 && (table.holds !== "threads" || this.data.by === "thread");
    const cut = isCut ? `--top left out ${counted(hiddenRows, "row")}, by the order in the whole trace.` : "";
    const text = rows.length ? table.caption : "No row matches.";
    caption.textContent = scope?.isNarrowed || !rows.length ? `${text} ${cut}`.trim() : text;
    more.hidden = rows.length <= this.limit;
    more.textContent = `Show more of the ${whole(rows.length)} rows`;
    more.onclick = () => {
      this.limit *= 4;
      this.draw(measure, scope);
    };
  }
}
