// The tables. All rows are sorted and filtered, and only the first are in the document.

class Table {
  static PAGE = 100;
  static FORMATS = { text: String, count: whole.format, time: duration, ratio: approximate };

  constructor(tables, reasons) {
    this.reasons = reasons;
    this.view = byId("table");
    if (!tables.length) {
      this.view.replaceWith(element("p", "There are no rows.", "empty"));
      return;
    }
    byId("table-search").oninput = () => this.draw(Table.PAGE);
    byId("table-more").onclick = () => this.draw(this.limit + 5 * Table.PAGE);
    choice(byId("table-tabs"), tables.map((table) => table.title), 0, (chosen) => {
      this.columns = tables[chosen].columns;
      this.caption = tables[chosen].caption;
      this.order = this.columns[0].values.map((_, row) => row);
      this.sorted = null;
      this.draw(Table.PAGE);
    });
  }

  // Rows with no value come last, whichever way the rest go.
  sort(column) {
    this.isRising = this.sorted === column ? !this.isRising : column.unit === "text";
    this.sorted = column;
    const { values } = column;
    const sign = this.isRising ? 1 : -1;
    const compare = column.unit === "text" ? new Intl.Collator("en", { numeric: true }).compare : (a, b) => a - b;
    this.order.sort((a, b) =>
      values[a] === null || values[b] === null
        ? (values[a] === null) - (values[b] === null)
        : sign * compare(values[a], values[b]));
    this.draw(Table.PAGE);
    this.view.querySelector("[aria-sort] button").focus({ preventScroll: true });
  }

  startsGroup(at) {
    return at > 0 && this.columns[at].group !== this.columns[at - 1].group;
  }

  head() {
    const [groups, headings] = [element("tr"), element("tr")];
    this.columns.forEach((column, at) => {
      if (at && !this.startsGroup(at)) groups.lastChild.colSpan++;
      else groups.appendChild(element("th", column.group, at ? "first" : "")).colSpan = 1;
      const heading = headings.appendChild(element("th", "", column.unit));
      heading.classList.toggle("first", this.startsGroup(at));
      heading.appendChild(element("button", column.heading)).onclick = () => this.sort(column);
      if (column === this.sorted) heading.setAttribute("aria-sort", this.isRising ? "ascending" : "descending");
    });
    const head = element("thead");
    head.append(groups, headings);
    return head;
  }

  cell(column, at, row) {
    const value = column.values[row];
    const doubts = column.doubts[row];
    const text = value === null ? "–" : `${doubts ? "~" : ""}${Table.FORMATS[column.unit](value)}`;
    const cell = element("td", text, column.unit);
    cell.classList.toggle("first", this.startsGroup(at));
    if (column.unit === "text") cell.title = text;
    if (column.unit === "time" && value !== null) cell.title = `${whole.format(value)} ns`;
    if (doubts) {
      cell.classList.add("inexact");
      cell.title = this.reasons.filter((_, bit) => (doubts >> bit) & 1).join("\n");
    }
    if (value && ["total", "self"].includes(column.heading)) {
      column.largest ??= column.values.reduce((a, b) => Math.max(a, b), 0);
      cell.classList.add("share");
      cell.style.setProperty("--share", percent(value / column.largest));
    }
    return cell;
  }

  draw(limit) {
    this.limit = limit;
    const sought = byId("table-search").value.trim().toLowerCase();
    const rows = this.order.filter((row) => this.columns[0].values[row].toLowerCase().includes(sought));
    const body = element("tbody");
    for (const row of rows.slice(0, limit)) {
      body.appendChild(element("tr")).append(...this.columns.map((column, at) => this.cell(column, at, row)));
    }
    this.view.replaceChildren(element("caption", this.caption), this.head(), body);
    byId("table-more").hidden = rows.length <= limit;
    byId("table-more").textContent = `Show more of the ${whole.format(rows.length)} rows`;
  }
}
