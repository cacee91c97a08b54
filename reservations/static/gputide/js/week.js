// The grid on which an owner paints the hours of the week to lend. Painting writes the hours into their text field,
// which is all that the server reads.
//
// The grid has a row for each day and a cell for each hour, counted from the start of Monday. It has the class "behind"
// while it does not yet show what the text field says.
const DAY_NAMES = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const HOURS_PER_DAY = 24;
const HOURS_PER_WEEK = DAY_NAMES.length * HOURS_PER_DAY;

const grid = document.getElementById("week");
const hoursField = document.getElementById("id_hours");
const cells = [...grid.querySelectorAll("i")];
// While the pointer is down, this holds the hour at which it went down and the hours that were painted before.
let stroke = null;

function dayOf(hour) {
  return Math.floor(hour / HOURS_PER_DAY);
}

function hourOfDay(hour) {
  return hour % HOURS_PER_DAY;
}

function formatHour(hour) {
  return `${String(hourOfDay(hour)).padStart(2, "0")}:00`;
}

/** Returns for each hour of the week whether it is painted. */
function readPaintedHours() {
  return cells.map((cell) => cell.classList.contains("on"));
}

/** Yields each unbroken run of painted hours. A run that goes on into Monday ends past the end of the week. */
function* findRuns(paintedHours) {
  for (let start = 0; start < HOURS_PER_WEEK; start++) {
    const startsRun = paintedHours[start] && !paintedHours.at(start - 1);
    if (!startsRun) continue;
    let end = start;
    while (paintedHours[end % HOURS_PER_WEEK]) end++;
    yield { start, end };
  }
}

/** Cuts a run into pieces of at most a day, so that a night stays one piece and a weekend becomes whole days. */
function* cutIntoPieces(run) {
  let start = run.start;
  while (start < run.end) {
    const nextMidnight = (dayOf(start) + 1) * HOURS_PER_DAY;
    const isRestUnderADay = run.end - start < HOURS_PER_DAY;
    const end = isRestUnderADay ? run.end : nextMidnight;
    yield { start, end };
    start = end;
  }
}

/** Spells days with ranges, such as "Mon-Wed,Fri". */
function spellDays(days) {
  const sortedDays = days.toSorted();
  const firstDays = sortedDays.filter((day) => !days.includes(day - 1));
  const lastDays = sortedDays.filter((day) => !days.includes(day + 1));
  const ranges = firstDays.map((first, index) => {
    const last = lastDays[index];
    return first === last ? DAY_NAMES[first] : `${DAY_NAMES[first]}-${DAY_NAMES[last]}`;
  });
  return ranges.join(",");
}

/** Spells the painted hours as the server reads them, such as "Mon-Fri 19:00-08:00; Sun". */
function spellHours(paintedHours) {
  if (paintedHours.every(Boolean)) return "always";
  const daysByTimes = new Map();
  for (const run of findRuns(paintedHours)) {
    for (const { start, end } of cutIntoPieces(run)) {
      const isWholeDay = end - start === HOURS_PER_DAY;
      const times = isWholeDay ? "" : ` ${formatHour(start)}-${formatHour(end)}`;
      if (!daysByTimes.has(times)) daysByTimes.set(times, []);
      daysByTimes.get(times).push(dayOf(start) % DAY_NAMES.length);
    }
  }
  const clauses = [...daysByTimes].map(([times, days]) => spellDays(days) + times);
  return clauses.join("; ");
}

function writeHoursField(text) {
  hoursField.value = text;
  hoursField.dispatchEvent(new Event("input", { bubbles: true }));
}

function isBetween(value, oneEnd, otherEnd) {
  return Math.min(oneEnd, otherEnd) <= value && value <= Math.max(oneEnd, otherEnd);
}

function startStroke(event) {
  const isMainButton = event.button === 0;
  if (!cells.includes(event.target) || !isMainButton || grid.classList.contains("behind")) return;
  stroke = { firstHour: cells.indexOf(event.target), paintedBefore: readPaintedHours() };
  continueStroke(event);
}

/** Paints the block between the stroke's first cell and the pointer. A stroke that began on a painted cell erases. */
function continueStroke({ clientX, clientY }) {
  if (!stroke) return;
  const lastHour = cells.indexOf(document.elementFromPoint(clientX, clientY));
  if (lastHour < 0) return;

  const { firstHour, paintedBefore } = stroke;
  const isPainting = !paintedBefore[firstHour];
  cells.forEach((cell, hour) => {
    const isInColumns = isBetween(hourOfDay(hour), hourOfDay(firstHour), hourOfDay(lastHour));
    const isInRows = isBetween(dayOf(hour), dayOf(firstHour), dayOf(lastHour));
    const isInBlock = isInColumns && isInRows;
    cell.classList.toggle("on", isInBlock ? isPainting : paintedBefore[hour]);
  });
}

function endStroke() {
  if (!stroke) return;
  writeHoursField(spellHours(readPaintedHours()));
  // Writing the field has marked the grid as behind, but this text came from the grid itself.
  grid.classList.remove("behind");
  stroke = null;
}

/** Paints the grid from the preview, which says how the server has read the text. */
function showPreviewedHours({ detail }) {
  const previewedCells = document.querySelector("[data-cells]")?.dataset.cells;
  if (!previewedCells || stroke || !detail.successful) return;
  // The preview of an earlier text would undo what has been painted since.
  if (detail.requestConfig.formData.get("hours") !== hoursField.value) return;
  cells.forEach((cell, hour) => cell.classList.toggle("on", previewedCells[hour] === "1"));
  grid.classList.remove("behind");
}

grid.addEventListener("pointerdown", startStroke);
addEventListener("pointermove", continueStroke);
addEventListener("pointerup", endStroke);
addEventListener("pointercancel", endStroke);
for (const preset of document.querySelectorAll("[data-hours]")) {
  preset.addEventListener("click", () => writeHoursField(preset.dataset.hours));
}
// No stroke may begin until the server has read a new text. It would write the grid's older hours over that text.
hoursField.addEventListener("input", () => grid.classList.add("behind"));
document.addEventListener("htmx:afterRequest", showPreviewedHours);
