// A host's telemetry: one chart for each reading, with a line for each GPU. What is unknown is a gap, not a zero.
const root = document.getElementById("charts");
const COLOURS = ["#066fd1", "#f76707", "#2fb344", "#ae3ec9", "#d63939", "#17a2b8", "#f59f00", "#6c7a91"];
const HEIGHT = 150;
const axis = { stroke: "#7d8899", grid: { stroke: "#7d889930", width: 1 }, ticks: { show: false } };
const clock = new Intl.DateTimeFormat([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const date = new Intl.DateTimeFormat([], { day: "numeric", month: "short" });
const STEPS = [1, 2, 5, 10, 20, 60, 180, 360, 720, 1440, 2880, 10_080, 20_160].map((minutes) => minutes * 60);
const charts = new Map();
const chosenSpan = () => document.querySelector("[name=span]:checked").value;
const labels = (_, ticks, _axis, _space, step) => ticks.map((t) => (step < 86_400 ? clock : date).format(t * 1000));

function makeChart(element, gpus) {
  const options = {
    width: element.clientWidth,
    height: HEIGHT,
    legend: { live: false },
    scales: {
      x: { range: (_, first, last) => [Math.min(first, last - 300), last] },
      y: { range: (_, low, high) => [0, Math.max(high ?? 0, 10) * 1.05] },
    },
    axes: [{ ...axis, size: 28, space: 60, incrs: STEPS, values: labels }, axis],
    series: [{}, ...gpus.map((label, n) => ({ label, stroke: COLOURS[n % COLOURS.length], width: 1.5 }))],
  };
  element.replaceChildren();
  return new uPlot(options, [], element);
}

async function draw() {
  const span = chosenSpan();
  const reply = await fetch(`${root.dataset.url}?span=${span}`, { redirect: "error" }).catch(() => null);
  if (!reply?.ok) return;
  const data = await reply.json();
  if (span !== chosenSpan()) return;
  root.hidden = !data.times.length;
  document.getElementById("no-readings").hidden = !root.hidden;
  for (const element of root.querySelectorAll("[data-reading]")) {
    if (charts.get(element)?.series.length !== data.gpus.length + 1) charts.set(element, makeChart(element, data.gpus));
    charts.get(element).setData([data.times, ...data[element.dataset.reading]]);
  }
}

new ResizeObserver(() => {
  charts.forEach((chart, element) => chart.setSize({ width: element.clientWidth, height: HEIGHT }));
}).observe(root);
document.querySelectorAll("[name=span]").forEach((choice) => choice.addEventListener("change", draw));
draw();
setInterval(draw, 10_000);
