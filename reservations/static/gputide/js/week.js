// The week grid. Painting writes the hours into their text field, which is all that the server reads.
const grid = document.getElementById("week");
const field = document.getElementById("id_hours");
const cells = [...grid.querySelectorAll("i")];
const DAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const WEEK = cells.length;
let stroke = null;

const painted = () => cells.map((cell) => cell.classList.contains("on"));
const clock = (hour) => `${String(hour % 24).padStart(2, "0")}:00`;

/** Each unbroken run as pieces of at most a day, so that a night stays one piece and a weekend is whole days. */
function* pieces(hours) {
  for (let start = 0; start < WEEK; start++) {
    if (!hours[start] || hours.at(start - 1)) continue;
    let end = start;
    while (hours[end % WEEK]) end++;
    for (let from = start, until; from < end; from = until) {
      until = end - from < 24 ? end : from - (from % 24) + 24;
      yield { day: Math.floor(from / 24) % 7, time: until - from === 24 ? "" : ` ${clock(from)}-${clock(until)}` };
    }
  }
}

function spellDays(days) {
  const firsts = days.filter((day) => !days.includes(day - 1));
  const lasts = days.filter((day) => !days.includes(day + 1));
  return firsts.map((first, n) => [...new Set([DAYS[first], DAYS[lasts[n]]])].join("-")).join(",");
}

function spell(hours) {
  if (hours.every(Boolean)) return "always";
  const days = new Map();
  for (const { day, time } of pieces(hours)) days.set(time, [...(days.get(time) ?? []), day].sort());
  return [...days].map(([time, list]) => spellDays(list) + time).join("; ");
}

function write(text) {
  field.value = text;
  field.dispatchEvent(new Event("input", { bubbles: true }));
}

/** The block between the cell where the stroke began and the one under the pointer. */
function paint({ clientX, clientY }) {
  const last = cells.indexOf(document.elementFromPoint(clientX, clientY));
  if (!stroke || last < 0) return;
  const isBetween = (part, n) => (part(n) - part(stroke.first)) * (part(n) - part(last)) <= 0;
  cells.forEach((cell, n) => {
    const isInside = isBetween((at) => at % 24, n) && isBetween((at) => Math.floor(at / 24), n);
    cell.classList.toggle("on", isInside ? !stroke.before[stroke.first] : stroke.before[n]);
  });
}

grid.addEventListener("pointerdown", (event) => {
  if (!cells.includes(event.target) || event.button || grid.classList.contains("behind")) return;
  stroke = { first: cells.indexOf(event.target), before: painted() };
  paint(event);
});
addEventListener("pointermove", (event) => stroke && paint(event));
for (const name of ["pointerup", "pointercancel"]) {
  addEventListener(name, () => {
    if (stroke) write(spell(painted()));
    if (stroke) grid.classList.remove("behind");
    stroke = null;
  });
}
document.querySelectorAll("[data-hours]").forEach((preset) => preset.addEventListener("click", () => write(preset.dataset.hours)));

// Until the server has read a text, a stroke would write the hours before it back.
field.addEventListener("input", () => grid.classList.add("behind"));

// The preview says how the server has read the text. One for an earlier text would undo what was painted since.
document.addEventListener("htmx:afterRequest", ({ detail }) => {
  const read = document.querySelector("[data-cells]")?.dataset.cells;
  if (read && !stroke && detail.successful && detail.requestConfig.formData.get("hours") === field.value) {
    cells.forEach((cell, n) => cell.classList.toggle("on", read[n] === "1"));
    grid.classList.remove("behind");
  }
});
