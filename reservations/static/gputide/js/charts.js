// Readings against time: a chart for each, with a line for each GPU. What is unknown is a gap, not a zero.
import { ask, keepDoing } from "./connection.js";

const root = document.getElementById("charts");
const COLOURS = ["#2b83e0", "#f0762b", "#2fa85a", "#b05ad6", "#e0484d", "#17a2b8", "#d19a00", "#7d8899"];
const HEIGHT = 150;
const DAY = 86_400;
const STEPS = [1, 2, 5, 10, 20, 60, 180, 360, 720, 1440, 2880, 10_080, 20_160, 43_200, 131_040].map((n) => n * 60);
const format = (options) => (seconds) => new Date(seconds * 1000).toLocaleString("en-GB", options);
const clock = format({ hour: "2-digit", minute: "2-digit" });
const date = format({ day: "numeric", month: "short" });
const axis = { stroke: "#7d8899", font: "11px Inter", grid: { stroke: "#7d889928", width: 1 }, ticks: { show: false } };
const charts = new Map();

function makeChart(element, lines, isDaily) {
  const options = {
    width: element.clientWidth,
    height: HEIGHT,
    cursor: { drag: { x: false }, y: false },
    scales: {
      x: { range: (_, first, last) => [first, Math.max(last, first + (isDaily ? 3 * DAY : 120))] },
      y: { range: (_, _low, high) => [0, Math.max(high ?? 0, 5) * 1.05] },
    },
    axes: [
      {
        ...axis,
        size: 26,
        space: 60,
        incrs: STEPS.filter((step) => !isDaily || step >= DAY),
        values: (_, ticks, _axis, _space, step) => ticks.map(step < DAY ? clock : date),
      },
      { ...axis, size: 48, space: 28 },
    ],
    series: [
      { label: " ", value: (_, at) => (at ? `${date(at)} ${isDaily ? "" : clock(at)}` : "") },
      ...lines.map((label, n) => ({ label, stroke: COLOURS[n % COLOURS.length], width: 1.5 })),
    ],
  };
  charts.get(element)?.destroy();
  return new uPlot(options, [], element);
}

function draw(data) {
  for (const element of root.querySelectorAll("[data-reading]")) {
    const lines = data.lines ?? element.dataset.lines.split(",");
    const drawn = charts.get(element)?.series.slice(1).map((series) => series.label);
    if (String(drawn) !== String(lines)) charts.set(element, makeChart(element, lines, data.is_daily));
    charts.get(element).setData([data.times, ...data[element.dataset.reading]]);
  }
}

function source() {
  const span = root.querySelector("[name=span]:checked")?.value ?? "";
  return `${root.querySelector("[data-source]")?.value ?? root.dataset.url}?span=${span}`;
}

async function refresh() {
  const url = source();
  const data = await (await ask(url))?.json();
  if (!data || url !== source()) return;
  root.querySelector(".charts").hidden = !data.times.length;
  root.querySelector("[data-when-empty]").hidden = data.times.length > 0;
  if (data.times.length) draw(data);
}

if (root) {
  new ResizeObserver(() => {
    charts.forEach((chart, element) => chart.setSize({ width: element.clientWidth, height: HEIGHT }));
  }).observe(root);
  root.addEventListener("change", refresh);
  if (root.dataset.url) keepDoing(refresh, 10);
  else draw(JSON.parse(document.getElementById("chart-data").textContent));
}
