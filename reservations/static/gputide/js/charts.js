// Draws readings against time: a chart for each reading, with a line for each GPU. An unknown value shows as a gap,
// not as a zero.
import { repeatWhileVisible, tryFetch } from "./connection.js";

// uPlot takes times in seconds.
const MINUTE = 60;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;
const TICK_STEPS = [
  ...[1, 2, 5, 10, 20].map((minutes) => minutes * MINUTE),
  ...[1, 3, 6, 12].map((hours) => hours * HOUR),
  ...[1, 2, 7, 14, 30, 91].map((days) => days * DAY),
];

const REFRESH_SECONDS = 10;
const HEIGHT_PIXELS = 150;
// The y axis reaches at least this value, and a little above the highest reading.
const MIN_TOP_VALUE = 5;
const HEADROOM_FACTOR = 1.05;
const LINE_COLOURS = ["#2b83e0", "#f0762b", "#2fa85a", "#b05ad6", "#e0484d", "#17a2b8", "#d19a00", "#7d8899"];
const AXIS_STYLE = {
  stroke: "#7d8899",
  font: "11px Inter",
  grid: { stroke: "#7d889928", width: 1 },
  ticks: { show: false },
};

const root = document.getElementById("charts");
const chartsByElement = new Map();

function formatTime(seconds) {
  return new Date(seconds * 1000).toLocaleString("en-GB", { hour: "2-digit", minute: "2-digit" });
}

function formatDate(seconds) {
  return new Date(seconds * 1000).toLocaleString("en-GB", { day: "numeric", month: "short" });
}

/** Formats the time under the cursor, for the legend. */
function formatCursorTime(seconds, isDaily) {
  if (!seconds) return "";
  const time = isDaily ? "" : formatTime(seconds);
  return `${formatDate(seconds)} ${time}`;
}

function createChart(element, lineLabels, isDaily) {
  const shortestSpan = isDaily ? 3 * DAY : 2 * MINUTE;
  const timeAxis = {
    ...AXIS_STYLE,
    size: 26,
    space: 60,
    incrs: isDaily ? TICK_STEPS.filter((step) => step >= DAY) : TICK_STEPS,
    values: (_chart, ticks, _axis, _space, step) => ticks.map(step < DAY ? formatTime : formatDate),
  };
  const valueAxis = { ...AXIS_STYLE, size: 48, space: 28 };
  const timeSeries = { label: " ", value: (_chart, seconds) => formatCursorTime(seconds, isDaily) };
  const lineSeries = lineLabels.map((label, index) => ({
    label,
    stroke: LINE_COLOURS[index % LINE_COLOURS.length],
    width: 1.5,
  }));
  const options = {
    width: element.clientWidth,
    height: HEIGHT_PIXELS,
    cursor: { drag: { x: false }, y: false },
    scales: {
      x: { range: (_chart, first, last) => [first, Math.max(last, first + shortestSpan)] },
      y: { range: (_chart, _lowest, highest) => [0, Math.max(highest ?? 0, MIN_TOP_VALUE) * HEADROOM_FACTOR] },
    },
    axes: [timeAxis, valueAxis],
    series: [timeSeries, ...lineSeries],
  };
  chartsByElement.get(element)?.destroy();
  return new uPlot(options, [], element);
}

function hasLines(chart, lineLabels) {
  const drawnLabels = chart.series.slice(1).map((series) => series.label);
  return drawnLabels.join() === lineLabels.join();
}

function drawCharts(data) {
  for (const element of root.querySelectorAll("[data-reading]")) {
    const lineLabels = data.lines ?? element.dataset.lines.split(",");
    let chart = chartsByElement.get(element);
    if (!chart || !hasLines(chart, lineLabels)) {
      chart = createChart(element, lineLabels, data.is_daily);
      chartsByElement.set(element, chart);
    }
    chart.setData([data.times, ...data[element.dataset.reading]]);
  }
}

/** Returns the URL of the data for the source and the span that the viewer has chosen. */
function chosenDataUrl() {
  const source = root.querySelector("[data-source]")?.value ?? root.dataset.url;
  const span = root.querySelector("[name=span]:checked")?.value ?? "";
  return `${source}?span=${span}`;
}

async function refreshCharts() {
  const url = chosenDataUrl();
  const reply = await tryFetch(url);
  const data = await reply?.json();
  const hasChoiceChanged = url !== chosenDataUrl();
  if (!data || hasChoiceChanged) return;

  const hasReadings = data.times.length > 0;
  root.querySelector(".charts").hidden = !hasReadings;
  root.querySelector("[data-when-empty]").hidden = hasReadings;
  if (hasReadings) drawCharts(data);
}

function resizeCharts() {
  for (const [element, chart] of chartsByElement) {
    chart.setSize({ width: element.clientWidth, height: HEIGHT_PIXELS });
  }
}

if (root) {
  new ResizeObserver(resizeCharts).observe(root);
  root.addEventListener("change", refreshCharts);
  if (root.dataset.url) {
    repeatWhileVisible(refreshCharts, REFRESH_SECONDS);
  } else {
    const embeddedData = JSON.parse(document.getElementById("chart-data").textContent);
    drawCharts(embeddedData);
  }
}
