// Draws the figures of figures.js, and wires up their menus and export buttons.
"use strict";

// SVG is sharper; canvas is quicker beyond this many rows.
const MOST_SVG_ROWS = 2000;
// In pixels. A chart narrows down to this, so that its legend stays in view.
const LEAST_WIDTH = 300;

// Vega looks text up in plain objects, and so takes "constructor" and its like for code; "if" too.
// A space after such a name makes it text, and is not drawn.
function asText(value) {
  const isReserved = typeof value === "string" && (value in Object.prototype || value === "if");
  return isReserved ? `${value} ` : value;
}

function rows(name) {
  const columns = Object.entries(window.REPORT.datasets[name]);
  return columns[0][1].map((_, row) => {
    const record = {};
    for (const [field, values] of columns) record[field] = asText(values[row]);
    return record;
  });
}

function chosen(element, figure) {
  return figure.choices[element.querySelector(".menu")?.selectedIndex ?? 0];
}

// The chart as its controls now have it.
function currentSpec(element, figure) {
  const choice = chosen(element, figure);
  const spec = structuredClone(figure.specs[choice.spec]);
  for (const param of spec.params ?? []) {
    if (param.name in choice.values) param.value = choice.values[param.name];
    else if (param.bind && element.drawn) param.value = element.drawn.view.signal(param.name);
  }
  if (choice.note) spec.title = { text: choice.note, fontSize: 12, fontWeight: "normal" };
  spec.datasets = Object.fromEntries(figure.data.map((name) => [name, rows(name)]));
  return spec;
}

async function embed(element, spec) {
  const group = spec.params?.find((param) => param.name === "group")?.value;
  const drawnRows = (dataset) => dataset.filter((row) => (row.group ?? group) === group).length;
  const size = Math.max(...Object.values(spec.datasets).map(drawnRows));
  const bindings = element.querySelector(".bindings");
  element.drawn?.finalize();
  bindings.replaceChildren();
  element.drawn = await vegaEmbed(element.querySelector(".chart"), spec, {
    mode: "vega-lite",
    actions: false,
    bind: bindings,
    config: window.REPORT.theme,
    renderer: size > MOST_SVG_ROWS ? "canvas" : "svg",
  });
  // After Back, a browser would restore the controls but not the chart.
  for (const control of bindings.querySelectorAll("select, input")) control.autocomplete = "off";
}

async function draw(element, figure) {
  const spec = currentSpec(element, figure);
  await embed(element, spec);
  const chart = element.querySelector(".chart");
  const excess = chart.querySelector(".marks").getAttribute("width") - chart.clientWidth;
  // A canvas has its width in device pixels, and unlike an SVG does not shrink to fit.
  const hidden = chart.querySelector("canvas") ? chart.scrollWidth - chart.clientWidth : excess;
  if (hidden > 0 && spec.width > LEAST_WIDTH) {
    await embed(element, { ...spec, width: Math.max(spec.width - hidden, LEAST_WIDTH) });
  }
}

async function start() {
  for (const [name, finder] of Object.entries(window.REPORT.finders)) {
    startFinder(document.getElementById(name), finder);
  }
  const figures = JSON.parse(JSON.stringify(window.REPORT.figures), (_, value) => asText(value));
  for (const [name, figure] of Object.entries(figures)) {
    const element = document.getElementById(name);
    await draw(element, figure);
    let drawing = Promise.resolve();
    element.querySelector(".menu")?.addEventListener("change", () => {
      drawing = drawing.then(() => draw(element, figure));
    });
    for (const button of element.querySelectorAll("button")) {
      button.addEventListener("click", () => save(element, figure, button.dataset.format));
    }
    // Lets the browser paint the first figure before the others are drawn.
    await new Promise((resolve) => setTimeout(resolve));
  }
  document.body.dataset.drawn = "true";
}

document.addEventListener("DOMContentLoaded", start);
