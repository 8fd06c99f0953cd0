// Finds features by name, and lists the partners of each. Users' text is only ever set as text.

const MOST_MATCHES = 20;

function node(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

function shownValue(value) {
  if (typeof value !== "number" || Number.isInteger(value)) return String(value ?? "");
  return Math.abs(value) < 0.001 ? value.toExponential(0) : value.toPrecision(2);
}

function partnerTable({ features, pairs }, feature, follow) {
  const { source, target, ...evidence } = pairs;
  const headings = ["Partner", "Omic", ...Object.keys(evidence)];
  const body = node("tbody");
  source.forEach((one, pair) => {
    if (one !== feature && target[pair] !== feature) return;
    const partner = one === feature ? target[pair] : one;
    const name = node("button", features.label[partner]);
    name.addEventListener("click", () => follow(partner));
    const values = Object.values(evidence).map((column) => shownValue(column[pair]));
    body.append(node("tr", ...[name, features.omic[partner], ...values].map((c) => node("td", c))));
  });
  const head = node("thead", node("tr", ...headings.map((heading) => node("th", heading))));
  const table = node("div", node("table", head, body));
  table.className = "scroll";
  const isPart = body.rows.length < features.degree[feature];
  const remark = `${body.rows.length} of them are listed, among them the strongest.`;
  return isPart ? [table, node("p", remark)] : [table];
}

function startFinder(element, finder) {
  const { label, omic, text, degree } = finder.features;
  const input = element.querySelector("input");
  const found = element.querySelector(".found");

  function show(matches) {
    found.replaceChildren();
    for (const feature of matches.slice(0, MOST_MATCHES)) {
      const count = `${degree[feature]} partner${degree[feature] === 1 ? "" : "s"}`;
      const summary = node("summary", `${label[feature]} (${omic[feature]}): ${count}`);
      const entry = found.appendChild(node("details", summary));
      const fill = () => entry.replaceChildren(summary, ...partnerTable(finder, feature, follow));
      summary.addEventListener("click", fill, { once: true });
      if (feature === matches[0]) {
        fill();
        entry.open = true;
      }
    }
    if (matches.length > MOST_MATCHES) {
      found.append(node("p", `${matches.length - MOST_MATCHES} more match; type more of the name.`));
    }
  }

  function follow(feature) {
    input.value = label[feature];
    show([feature]);
  }

  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/[\s_]+/).filter(Boolean);
    const matches = [...text.keys()].filter((n) => words.every((word) => text[n].includes(word)));
    // The shortest name that has every word is the closest.
    matches.sort((a, b) => label[a].length - label[b].length || degree[b] - degree[a]);
    show(words.length ? matches : []);
    if (!matches.length) found.append(node("p", `No feature with an edge matches “${input.value}”.`));
  });
}
