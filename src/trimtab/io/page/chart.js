drawers.Chart = async (place, { figure: { data, layout = {} } }) => {
  const narrow = place.parentElement.classList.contains("narrow");
  // On a phone a swipe must scroll, and there is no room for a toolbar.
  const isTouch = () => matchMedia("(max-width: 700px), (pointer: coarse)").matches;
  const axis = { gridcolor: "#eceff3", zerolinecolor: "#c5ccd6", automargin: true, title: { standoff: 8 } };
  const template = {
    layout: {
      colorway: colours,
      font: { family: "system-ui, 'Segoe UI', sans-serif", size: 12, color: "#1c2430" },
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" },
      margin: { l: 50, r: narrow ? 12 : 32, t: 30, b: 40 },
      modebar: { orientation: "v" }, // in the right margin, clear of the legend
      xaxis: axis,
      yaxis: axis,
    },
  };
  const height = layout.height ?? (narrow ? 280 : 380);
  // Plotly drops a width of a few pixels, as in a collapsed window, and fails at the next change.
  const fit = () => ({ width: Math.max(place.clientWidth, 100), dragmode: isTouch() ? false : "zoom" });
  const modeBarButtons = [["zoom2d", "pan2d", "resetScale2d", "toImage"]];
  const config = { displaylogo: false, modeBarButtons, ...(narrow && { displayModeBar: false }) };
  place.style.height = `${height}px`;
  await Plotly.newPlot(place, data, { template, ...layout, height, ...fit() }, config);
  // These tools need a mouse, so the keyboard passes them by.
  const passBy = () => place.querySelectorAll(".modebar-btn").forEach((button) => (button.tabIndex = -1));
  passBy();
  let fitted = JSON.stringify(fit());
  return () => fitted !== (fitted = JSON.stringify(fit())) && Plotly.relayout(place, fit()).then(passBy);
};
