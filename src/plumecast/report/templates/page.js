// Connects the page's data to its charts and controls.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const TIMES = data.dates ? DATES : STEPS;
const COLOURS = [
  "var(--fan)", "#e08214", "#2e9e5b", "#d6453d", "#8e6bbf", "#17a5b5",
  "#d963b5", "#a3a626", "#9c6644", "#5261d6", "#e6b400", "#6bbf9f",
];
const NO_MATCH =
  data.series.length < data.count
    ? `None of the ${data.series.length} series charted here matches. To add one, make the report again with --series.`
    : "No series matches.";

function buildFanContent(view, model) {
  const decode = (line) =>
    line.map((units) => {
      if (units === null) return null;
      const value = view.offset + units * 10 ** view.exponent;
      return view.exponent < 0 ? +value.toFixed(Math.min(-view.exponent, 100)) + 0 : value;
    });
  const fans = view.fans[model].map(([start, lines]) => ({ start, lines: lines.map(decode) }));
  const bands = data.levels.map((level, rank) => ({
    name: `${level}% interval`,
    colour: "var(--fan)",
    opacity: 0.3 / (rank + 1),
    parts: fans.map(({ start, lines }) => ({ start, y: lines[1 + 2 * rank], top: lines[2 + 2 * rank] })),
  }));
  const layers = [
    ...bands.reverse(),
    { name: "median", colour: "var(--fan)", parts: fans.map(({ start, lines }) => ({ start, y: lines[0] })) },
    { name: "actual", colour: "var(--text)", parts: [{ start: 0, y: decode(view.actual) }] },
  ];
  const starts = fans.map(({ start }) => start);
  return { x: data.axes[view.axis], layers, starts, xAxis: TIMES, yAxis: NUMBERS };
}

const seriesSelect = byId("series");
const fanCharts = ["forecast", "backtest"].filter(byId).map((id) => [id, new Chart(byId(id), 300, true)]);

function showSeries() {
  const series = data.series[seriesSelect.value];
  for (const [id, chart] of fanCharts) {
    const model = id === "backtest" ? byId("model").value : 0;
    const reason = series ? `This series has no ${id}.` : NO_MATCH;
    chart.show(series?.[id] && buildFanContent(series[id], model), reason);
  }
}

function listSeries(selected) {
  const query = byId("search").value.toLowerCase();
  const options = data.series
    .map(({ name }, index) => new Option(name, index, false, index === selected))
    .filter((option) => option.textContent.toLowerCase().includes(query))
    .sort((a, b) => a.text.localeCompare(b.text, "en", { numeric: true }));
  seriesSelect.replaceChildren(...options);
  showSeries();
}

function moveBy(offset) {
  seriesSelect.selectedIndex = (seriesSelect.selectedIndex + offset + seriesSelect.length) % seriesSelect.length;
  showSeries();
}

function showCurves(id, { x, y }) {
  let colours = 0;
  const layers = data.models.map((name, index) => ({
    name,
    colour: name === data.baseline ? "#98a2ad" : COLOURS[colours++ % COLOURS.length],
    parts: [{ start: 0, y: y[index] }],
  }));
  const [over, score] = id.split("-");
  const xAxis = { calibration: PERCENTAGES, lead: LEADS, window: TIMES }[over];
  const content = { x, layers: layers.reverse(), xAxis, yAxis: NUMBERS, fromZero: true };
  if (score !== "loss") {
    const ideal = score ? x.map(() => 0.8) : x;
    layers.unshift({ guide: true, colour: "var(--text)", parts: [{ start: 0, y: ideal }] });
    Object.assign(content, { yAxis: PERCENTAGES, yRange: [0, 1] });
  }
  new Chart(byId(id), 220).show(content);
}

seriesSelect.onchange = showSeries;
byId("model")?.addEventListener("change", showSeries);
byId("search").oninput = () => listSeries(Number(seriesSelect.value));
byId("previous").onclick = () => moveBy(-1);
byId("next").onclick = () => moveBy(1);
for (const link of document.querySelectorAll("[data-series]")) {
  link.onclick = () => {
    byId("search").value = "";
    listSeries(Number(link.dataset.series));
  };
}
listSeries(0);
for (const [id, curves] of Object.entries(data.curves)) if (byId(id)) showCurves(id, curves);
