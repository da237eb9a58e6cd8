const SHADES = 10; // on each side of zero
const UNCOLOURED = "#d9dee5";

// Sectors on a canvas, which draws tens of thousands at once and needs no tiles.
drawers.Map = (place, map) => {
  const { names, x, y, bearing, spread, inner, outer, spacing, kilometres, neighbours, layers, details } = map;
  const units = [...names.keys()].filter((unit) => x[unit] !== null);
  const texts = details.map(formatter);
  const ends = (values) =>
    [Math.min, Math.max].map((end) => units.map((unit) => values[unit]).reduce((a, b) => end(a, b)));
  const [[west, east], [south, north]] = [ends(x), ends(y)];
  const home = { zoom: 1, x: (west + east) / 2, y: (south + north) / 2 };
  let view = { ...home },
    chosen = null,
    fills = [],
    width,
    height,
    scale,
    radius;

  const controls = add(place, "div", { className: "tools" });
  const choice = add(add(controls, "label", { textContent: "Colour by " }), "select", {
    onchange: () => (colour(), draw()),
  });
  for (const { name } of layers) add(choice, "option", { textContent: name });
  const key = add(controls, "span", { className: "key" });
  const buttons = add(controls, "span", { className: "zoom" });
  add(buttons, "button", { textContent: "+", ariaLabel: "Zoom in", onclick: () => zoom(2) });
  add(buttons, "button", { textContent: "−", ariaLabel: "Zoom out", onclick: () => zoom(0.5) });
  const area = add(place, "div", { className: "area" });
  const canvas = add(area, "canvas", { tabIndex: 0, role: "application", ariaLabel: "Map. Arrow keys choose a unit." });
  const panel = add(area, "aside", { ariaLive: "polite" });

  function colour() {
    const { cells, numeric, format } = layers[choice.selectedIndex];
    const known = cells.filter((cell) => cell !== null);
    let entries;
    if (numeric) {
      // A few large values would wash out the rest, so the scale ends before them.
      const sizes = known
        .filter(Boolean)
        .map(Math.abs)
        .sort((a, b) => a - b);
      const limit = sizes[Math.floor(0.95 * sizes.length)] ?? 1;
      const shade = (value) => {
        const part = Math.ceil(SHADES * Math.min(Math.abs(value) / limit, 1)) / SHADES;
        const end = value > 0 ? [0, 84, 147] : [196, 74, 0],
          start = value > 0 ? [190, 217, 238] : [250, 215, 190];
        return value ? `rgb(${start.map((each, at) => each + part * (end[at] - each))})` : UNCOLOURED;
      };
      fills = cells.map(shade);
      const show = numberFormat(format ?? "+");
      const steps = [-1, -0.5, 0, 0.5, 1].filter((step) => !step || known.some((cell) => cell * step > 0));
      entries = steps.map((step) => [show(step * limit), shade(step * limit)]);
    } else {
      const kinds = new Map([...new Set(known)].sort().map((kind, at) => [kind, colours[at % colours.length]]));
      fills = cells.map((cell) => kinds.get(cell) ?? UNCOLOURED);
      entries = [...kinds];
    }
    key.replaceChildren();
    for (const [label, fill] of entries) {
      const entry = add(key, "span");
      add(entry, "i").style.background = fill;
      entry.append(label);
    }
  }

  const screen = (unit) => [width / 2 + scale * (x[unit] - view.x), height / 2 - scale * (y[unit] - view.y)];
  const angle = (degrees) => ((degrees - 90) * Math.PI) / 180;

  function middle(unit) {
    const [left, top] = screen(unit),
      turn = angle(bearing[unit]);
    const out = spread[unit] === 360 && !inner[unit] ? 0 : (radius * (inner[unit] + outer[unit])) / 2;
    return [left + out * Math.cos(turn), top + out * Math.sin(turn)];
  }

  function outline(pen, unit) {
    const [left, top] = screen(unit),
      [from, to] = [-1, 1].map((side) => angle(bearing[unit] + (side * spread[unit]) / 2));
    pen.beginPath();
    pen.arc(left, top, radius * outer[unit], from, to);
    if (spread[unit] < 360 || inner[unit]) pen.arc(left, top, radius * inner[unit], to, from, true);
    pen.closePath();
  }

  function draw() {
    [width, height] = [canvas.clientWidth, canvas.clientHeight];
    const density = Math.max(devicePixelRatio, 2),
      pen = canvas.getContext("2d");
    Object.assign(canvas, { width: width * density, height: height * density });
    pen.scale(density, density);
    scale = view.zoom * Math.min(width / (east - west + 1.5 * spacing), height / (north - south + 1.5 * spacing));
    radius = Math.min(Math.max(0.48 * spacing * scale, 2.5), 36);
    canvas.style.touchAction = view.zoom > 1 ? "none" : "pan-y"; // a swipe scrolls the page, until one zooms in
    for (const unit of units) {
      const [left, top] = screen(unit);
      if (Math.abs(left - width / 2) > width / 2 + radius || Math.abs(top - height / 2) > height / 2 + radius) continue;
      outline(pen, unit);
      pen.fillStyle = fills[unit];
      pen.fill();
      if (radius > 7) ((pen.strokeStyle = "white"), pen.stroke());
    }
    pen.strokeStyle = pen.fillStyle = "#1c2430";
    if (chosen !== null && x[chosen] !== null) {
      for (const other of neighbours[chosen].filter((each) => x[each] !== null)) {
        outline(pen, other);
        pen.moveTo(...middle(chosen));
        pen.lineTo(...middle(other));
        pen.stroke();
      }
      pen.lineWidth = 3;
      outline(pen, chosen);
      pen.stroke();
    }
    if (kilometres) {
      const length = 10 ** Math.floor(Math.log10(width / 3 / (scale / kilometres)));
      pen.fillRect(10, height - 12, (length * scale) / kilometres, 2);
      pen.font = "12px system-ui, sans-serif";
      pen.fillText(length < 1 ? `${Math.round(length * 1000)} m` : `${length} km`, 10, height - 17);
    }
  }

  function zoom(factor) {
    const centre = chosen !== null && x[chosen] !== null && factor > 1 ? { x: x[chosen], y: y[chosen] } : {};
    view = view.zoom * factor > 1 ? { ...view, ...centre, zoom: view.zoom * factor } : { ...home };
    draw();
  }

  function choose(unit) {
    chosen = unit;
    panel.replaceChildren();
    if (unit === null) {
      add(panel, "p", {
        className: "caption",
        textContent: "Click a unit to see it. Zoom with + and −, or with Ctrl and the wheel, and then drag.",
      });
      return draw();
    }
    add(panel, "h4", { textContent: names[unit] });
    details.forEach(({ name }, at) => {
      if (!texts[at](unit)) return;
      const line = add(panel, "p", { className: "line" });
      add(line, "span", { textContent: name });
      add(line, "b", { textContent: texts[at](unit) });
    });
    if (neighbours[unit].length) add(panel, "h4", { textContent: "Neighbours" });
    for (const other of neighbours[unit])
      add(panel, "button", {
        textContent: names[other],
        onclick: () => (choose(other), canvas.focus({ preventScroll: true })),
      });
    const [left, top] = screen(unit);
    if (x[unit] !== null && (left < 0 || left > width || top < 0 || top > height))
      Object.assign(view, { x: x[unit], y: y[unit] });
    draw();
  }

  // The unit for which `cost` of its middle's offset from a point is least, if that is below `most`.
  function nearest([left, top], cost, most = Infinity) {
    let best = null;
    for (const unit of units) {
      const [across, down] = middle(unit),
        found = cost(across - left, down - top, unit);
      if (found < most) [best, most] = [unit, found];
    }
    return best;
  }

  function unitAt({ offsetX, offsetY }) {
    const pen = canvas.getContext("2d"),
      density = canvas.width / width;
    const cost = (across, down, unit) => {
      const distance = Math.hypot(across, down);
      return distance < 2 * radius && (outline(pen, unit), pen.isPointInPath(offsetX * density, offsetY * density))
        ? 0
        : distance;
    };
    return nearest([offsetX, offsetY], cost, 20);
  }

  let dragged = 0;
  canvas.onpointerdown = () => (dragged = 0);
  canvas.onpointermove = ({ buttons, movementX, movementY }) => {
    if (!buttons || view.zoom === 1) return;
    dragged += Math.hypot(movementX, movementY);
    Object.assign(view, { x: view.x - movementX / scale, y: view.y + movementY / scale });
    draw();
  };
  canvas.onclick = (event) => dragged < 5 && choose(unitAt(event));
  canvas.onwheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const factor = event.deltaY < 0 ? 1.25 : 0.8,
      shift = (1 - 1 / factor) / scale; // about the pointer
    const moved = { x: view.x + shift * (event.offsetX - width / 2), y: view.y - shift * (event.offsetY - height / 2) };
    view = view.zoom * factor > 1 ? { ...moved, zoom: view.zoom * factor } : { ...home };
    draw();
  };
  canvas.onkeydown = (event) => {
    const way = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (!way) return;
    event.preventDefault();
    if (chosen === null || x[chosen] === null)
      return choose(nearest([width / 2, height / 2], (across, down) => Math.hypot(across, down)));
    const ahead = (across, down) =>
      across * way[0] + down * way[1] > 0.5 * Math.hypot(across, down) ? Math.hypot(across, down) : Infinity;
    choose(nearest(middle(chosen), ahead) ?? chosen);
  };
  colour();
  choose(null);
  return draw;
};
