// Draws the page's fixed charts, and those of the selected series. An element with `data-row` is
// visible only while that series is selected.

const data = JSON.parse(document.getElementById("data").textContent);
const seriesSelect = document.getElementById("series");
const charts = new Map();
const FRACTIONS = createNumberAxis((value) => `${+(100 * value).toPrecision(3)}%`);

function showCharts(contents, height, zoomable) {
  for (const [id, content] of Object.entries(contents)) {
    const chart = charts.get(id) ?? new Chart(document.getElementById(id), height, zoomable);
    charts.set(id, chart);
    chart.show({ ...content, xAxis: content.dates ? DATES : STEPS, yAxis: content.percentage ? FRACTIONS : NUMBERS });
  }
}

function selectSeries(index) {
  seriesSelect.value = index;
  for (const element of document.querySelectorAll("[data-row]")) element.hidden = element.dataset.row !== seriesSelect.value;
  showCharts(data.series[index], 280, true);
}

showCharts(data.charts, 200, false);
if (data.series.length) {
  seriesSelect.onchange = () => selectSeries(seriesSelect.value);
  for (const link of document.querySelectorAll("[data-series]")) link.onclick = () => selectSeries(link.dataset.series);
  selectSeries(0);
}
