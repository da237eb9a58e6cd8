"use strict";

const { colours, blocks } = JSON.parse(document.getElementById("data").textContent);
const drawers = {}; // by kind of block; each returns what to call when the page changes its width, or is printed

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

// A function from a row's number to its text in `column`.
function formatter({ numeric, format, cells, labels }) {
  if (labels || !numeric) return (row) => (labels ?? cells)[row] ?? "";
  const show = numberFormat(format);
  return (row) => (cells[row] === null ? "" : show(cells[row]));
}

function numberFormat(format) {
  const [, sign, digits, kind] = /^(\+?),?(?:\.(\d+)([f%]))?$/.exec(format ?? "") ?? [];
  const options = kind
    ? { minimumFractionDigits: +digits, maximumFractionDigits: +digits, style: kind === "%" ? "percent" : "decimal" }
    : { maximumSignificantDigits: 6, maximumFractionDigits: 0, roundingPriority: "morePrecision", useGrouping: false };
  return new Intl.NumberFormat("en", { ...options, signDisplay: sign ? "exceptZero" : "auto" }).format;
}

function goTo(target) {
  target.scrollIntoView({ block: "start" });
  target.focus({ preventScroll: true });
}

function addShortcuts() {
  const nav = document.querySelector("nav");
  const filter = [...document.querySelectorAll(".controls:not([hidden]) input")].at(-1);
  const headings = [...document.querySelectorAll("h2")];
  if (filter) {
    const find = () => (filter.closest("section").scrollIntoView(), filter.focus());
    if (headings.length) add(nav, "button", { textContent: "Search ( / )", onclick: find });
    addEventListener("keydown", (event) => {
      if (event.key === "/" && !event.target.matches("input, select")) (event.preventDefault(), find());
    });
  }
  for (const heading of headings.length > 1 ? headings : [])
    add(nav, "button", { textContent: heading.textContent, onclick: () => goTo(heading) });
  nav.hidden = !nav.children.length;
}

async function drawPage() {
  const refits = await Promise.all(
    Object.entries(blocks).map(([at, block]) => drawers[block.kind](document.getElementById(`block-${at}`), block)),
  );
  // Paper has a fixed width, and the browser takes its picture at once: so the page takes that width first.
  let printing = false,
    width = innerWidth;
  function refit(toPrint) {
    document.body.classList.toggle("printing", (printing = toPrint));
    for (const each of refits) each(printing);
  }
  const switchTo = (toPrint) => toPrint !== printing && refit(toPrint);
  addEventListener("beforeprint", () => switchTo(true));
  addEventListener("afterprint", () => switchTo(false));
  matchMedia("print").onchange = (event) => switchTo(event.matches);
  addEventListener("resize", () => !printing && width !== (width = innerWidth) && refit(false));
  refit(matchMedia("print").matches); // a scroll bar may have come since the first blocks were drawn
  addShortcuts();
  document.body.dataset.ready = "true";
}
