const PAGE_ROWS = 25;
const FEW_ROWS = 6; // which need no filter
const PRINTED_CHARACTERS = 140; // in a line of the printed table

// On screen only one page of rows is ever in the document, so a table of any length opens at once.
drawers.DataTable = (place, { columns }) => {
  const texts = columns.map(formatter);
  const order = Array.from(columns[0]?.cells ?? [], (_, row) => row);
  const collator = new Intl.Collator("en", { numeric: true });
  const align = (at) => (columns[at].numeric ? "numeric" : "");
  let shown = order,
    first = 0,
    searched = null;

  const controls = add(place, "div", { className: "controls", hidden: order.length <= FEW_ROWS });
  const filter = add(controls, "input", { type: "search", placeholder: "Filter", ariaLabel: "Filter the rows" });
  const count = add(controls, "span", { className: "count", ariaLive: "polite" });
  const previous = add(controls, "button", { textContent: "Previous", onclick: () => show(first - PAGE_ROWS) });
  const next = add(controls, "button", { textContent: "Next", onclick: () => show(first + PAGE_ROWS) });
  const table = add(add(place, "div", { className: "scroll" }), "table");
  const head = add(add(table, "thead"), "tr");
  const body = add(table, "tbody");
  const printed = add(place, "div", { className: "printed" });

  function fill(section, rows, part) {
    for (const row of rows) {
      const line = add(section, "tr");
      for (const at of part) add(line, "td", { textContent: texts[at](row), className: align(at) });
    }
  }

  function show(from) {
    first = from;
    body.replaceChildren();
    fill(body, shown.slice(first, first + PAGE_ROWS), [...columns.keys()]);
    const [low, high, all] = [first + 1, first + body.rows.length, shown.length].map((n) => n.toLocaleString("en"));
    count.textContent = shown.length ? `${low} to ${high} of ${all}` : "No rows";
    previous.disabled = first === 0;
    next.disabled = first + PAGE_ROWS >= shown.length;
  }

  function select() {
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    if (words.length)
      searched ??= columns[0].cells.map((_, row) =>
        texts
          .map((text) => text(row))
          .join(" ")
          .toLowerCase(),
      );
    shown = order.filter((row) => words.every((word) => searched[row].includes(word)));
    show(0);
  }

  function sort(heading, { cells, numeric }) {
    const direction = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of head.children) other.ariaSort = null;
    heading.ariaSort = direction > 0 ? "ascending" : "descending";
    const compare = numeric ? (a, b) => a - b : collator.compare;
    order.sort((a, b) =>
      cells[a] === null || cells[b] === null
        ? (cells[a] === null) - (cells[b] === null)
        : direction * compare(cells[a], cells[b]),
    );
    select();
  }

  // Every row that the filter leaves. Columns that do not fit go on in a further table, after the first again.
  function print() {
    const width = (at) =>
      2 +
      shown.reduce(
        (most, row) => Math.max(most, Math.min(texts[at](row).length, 45)),
        Math.min(columns[at].name.length, 9),
      );
    const widths = columns.map((_, at) => width(at));
    const parts = [[0]];
    for (let at = 1; at < columns.length; at++) {
      const used = parts.at(-1).reduce((sum, each) => sum + widths[each], 0);
      if (used + widths[at] > PRINTED_CHARACTERS) parts.push([0]);
      parts.at(-1).push(at);
    }
    if (shown.length < order.length)
      add(printed, "p", { className: "caption", textContent: `Only the rows that match “${filter.value}”.` });
    for (const part of columns.length ? parts : []) {
      const roomy = part.reduce((sum, each) => sum + widths[each], 0) < 0.75 * PRINTED_CHARACTERS;
      const sheet = add(printed, "table", { className: roomy ? "roomy" : "" });
      const titles = add(add(sheet, "thead"), "tr");
      for (const at of part) add(titles, "th", { textContent: columns[at].name, className: align(at) });
      fill(add(sheet, "tbody"), shown, part);
    }
  }

  columns.forEach((column, at) => {
    const heading = add(head, "th", { className: align(at), scope: "col", onclick: () => sort(heading, column) });
    add(heading, "button", { textContent: column.name });
  });
  filter.oninput = select;
  return (printing) => {
    printed.replaceChildren();
    printing ? (body.replaceChildren(), print()) : show(first);
  };
};
