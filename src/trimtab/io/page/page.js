"use strict";

const PAGE_ROWS = 25;
const { colours, blocks } = JSON.parse(document.getElementById("data").textContent);

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function drawChart(place, { data, layout = {} }) {
  const axis = { gridcolor: "#eceff3", zerolinecolor: "#c5ccd6", automargin: true };
  const template = {
    layout: {
      colorway: colours,
      font: { family: "system-ui, 'Segoe UI', sans-serif", size: 12, color: "#1c2430" },
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" },
      margin: { l: 50, r: 15, t: 30, b: 40 },
      xaxis: axis,
      yaxis: axis,
    },
  };
  const height = place.parentElement.classList.contains("narrow") ? 260 : 380;
  place.style.height = `${layout.height ?? height}px`;
  const modeBarButtons = [["zoom2d", "pan2d", "resetScale2d", "toImage"]];
  return Plotly.newPlot(place, data, { template, ...layout }, { responsive: true, displaylogo: false, modeBarButtons });
}

function formatter({ numeric, format }) {
  if (!numeric) return (cell) => cell ?? "";
  const [, sign, digits, kind] = /^(\+?),?\.(\d+)([f%])$/.exec(format ?? "") ?? [];
  const options = kind
    ? { minimumFractionDigits: +digits, maximumFractionDigits: +digits, style: kind === "%" ? "percent" : "decimal" }
    : { maximumSignificantDigits: 6, maximumFractionDigits: 0, roundingPriority: "morePrecision", useGrouping: false };
  const numbers = new Intl.NumberFormat("en", { ...options, signDisplay: sign ? "exceptZero" : "auto" });
  return (cell) => (cell === null ? "" : numbers.format(cell));
}

// Only one page of rows is ever in the document, so a table of any length opens at once.
function drawTable(place, columns) {
  const formats = columns.map(formatter);
  const order = Array.from(columns[0]?.cells ?? [], (_, row) => row);
  const collator = new Intl.Collator("en", { numeric: true });
  let shown = order, first = 0, searched = null;

  const controls = add(place, "div", { className: "controls" });
  const filter = add(controls, "input", { type: "search", placeholder: "Filter", ariaLabel: "Filter the rows" });
  const count = add(controls, "span", { className: "count" });
  const previous = add(controls, "button", { textContent: "Previous", onclick: () => show(first - PAGE_ROWS) });
  const next = add(controls, "button", { textContent: "Next", onclick: () => show(first + PAGE_ROWS) });
  const table = add(add(place, "div", { className: "scroll" }), "table");
  const head = add(add(table, "thead"), "tr");
  const body = add(table, "tbody");

  function show(from) {
    first = from;
    body.replaceChildren();
    for (const row of shown.slice(first, first + PAGE_ROWS)) {
      const line = add(body, "tr");
      columns.forEach(({ cells, numeric }, at) =>
        add(line, "td", { textContent: formats[at](cells[row]), className: numeric ? "numeric" : "" }),
      );
    }
    const [low, high, all] = [first + 1, first + body.rows.length, shown.length].map((n) => n.toLocaleString("en"));
    count.textContent = shown.length ? `${low} to ${high} of ${all}` : "No rows";
    previous.disabled = first === 0;
    next.disabled = first + PAGE_ROWS >= shown.length;
  }

  function select() {
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    if (words.length && !searched) {
      const line = (_, row) => columns.map(({ cells }, at) => formats[at](cells[row])).join(" ").toLowerCase();
      searched = columns[0].cells.map(line);
    }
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

  for (const column of columns) {
    const heading = add(head, "th", { className: column.numeric ? "numeric" : "", onclick: () => sort(heading, column) });
    add(heading, "button", { textContent: column.name });
  }
  filter.oninput = select;
  show(0);
}

Promise.all(
  Object.entries(blocks).map(async ([at, { figure, columns }]) => {
    const place = document.getElementById(`block-${at}`);
    return figure ? drawChart(place, figure) : drawTable(place, columns);
  }),
).then(() => (document.body.dataset.ready = "true"));
