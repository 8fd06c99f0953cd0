// Saves a figure so that it stands alone: titled, named for what it shows, and with whole labels.

// On the page, these keep long names from crowding a chart out.
const LIMITS = ["labelLimit", "titleLimit", "maxExtent", "limit"];
const NO_LIMIT = 2000;

function withoutLimits(part) {
  return JSON.parse(JSON.stringify(part), (key, value) =>
    LIMITS.includes(key) && typeof value === "number" ? NO_LIMIT : value,
  );
}

async function save(element, figure, format) {
  const { datasets, ...spec } = currentSpec(element, figure);
  const choice = chosen(element, figure);
  const text = [element.querySelector("h3").textContent, choice.label].filter(Boolean).join(": ");
  const title = { text, subtitle: choice.note || undefined, anchor: "start", offset: 12 };
  const { view } = await vegaEmbed(
    document.createElement("div"),
    { ...withoutLimits(spec), datasets, title, background: "white" },
    { mode: "vega-lite", config: withoutLimits(window.REPORT.theme) },
  );
  const menus = [...element.querySelectorAll(".bindings select")];
  const words = [element.id, choice.label, ...menus.map((menu) => menu.selectedOptions[0].text)];
  const name = (words.join(" ").match(/[\p{L}\p{N}]+/gu) ?? []).join("-").slice(0, 100);
  const link = document.createElement("a");
  link.href = await view.toImageURL(format, format === "png" ? 4 : 1);
  link.download = `${name}.${format}`;
  link.click();
  view.finalize();
}
