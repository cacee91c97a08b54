// Follows a task's log, and searches it.
import { sleep, tryFetch } from "./connection.js";

const MAX_SHOWN_LINES = 3000;
const MAX_KEPT_LINES = 500_000;
const POLL_DELAY_MS = 200;
const RETRY_DELAY_MS = 2000;
// The view keeps scrolling with the log while it is this close to the end.
const AT_END_PIXELS = 20;
// This matches a terminal's escape sequences, such as colours, and carriage returns.
const CONTROL_CODES = /\x1b\[[0-9;?]*[A-Za-z]|\r/g;

const view = document.getElementById("log");
const searchBox = document.getElementById("log-search");
let lines = [];
let followController = null;

/** A progress bar redraws its line after each carriage return. This keeps the last drawing, as a terminal would. */
function keepLastDrawing(line) {
  const lastDrawing = line.split("\r").findLast((drawing) => drawing !== "") ?? "";
  // A carriage return at the end stays, so that the text that arrives next replaces this drawing.
  return line.endsWith("\r") ? `${lastDrawing}\r` : lastDrawing;
}

function stripControlCodes(line) {
  return line.replace(CONTROL_CODES, "");
}

/** Returns a line as text and <mark> nodes. The pattern must be one group, so that `split` keeps the matches. */
function highlightMatches(line, pattern) {
  return line.split(pattern).map((part, index) => {
    const isMatch = index % 2 === 1;
    if (!isMatch) return part;
    const mark = document.createElement("mark");
    mark.textContent = part;
    return mark;
  });
}

function showMatchingLines(query, summary) {
  const escapedQuery = query.replace(/[^\w\s]/g, "\\$&");
  const pattern = new RegExp(`(${escapedQuery})`, "i");
  const matchingLines = lines.map(stripControlCodes).filter((line) => pattern.test(line));
  view.replaceChildren("");
  for (const line of matchingLines.slice(-MAX_SHOWN_LINES)) {
    view.append(...highlightMatches(line, pattern), "\n");
  }
  if (matchingLines.length === 0) view.append("No line has that.");
  const noun = matchingLines.length === 1 ? "line" : "lines";
  summary.textContent = `${matchingLines.length.toLocaleString("en")} ${noun}`;
}

function showLatestLines(summary) {
  view.textContent = lines.slice(-MAX_SHOWN_LINES).map(stripControlCodes).join("\n");
  const isStartMissing = lines.length > MAX_SHOWN_LINES || view.dataset.offset > 0;
  summary.textContent = isStartMissing ? "Only its end" : "";
}

function showLog() {
  const wasAtEnd = view.scrollHeight - view.scrollTop - view.clientHeight < AT_END_PIXELS;
  const summary = document.getElementById("matches");
  if (searchBox.value) {
    showMatchingLines(searchBox.value, summary);
  } else {
    showLatestLines(summary);
  }
  if (wasAtEnd) view.scrollTop = view.scrollHeight;
}

/** Reads the log from a byte offset until the task is final. This ends any earlier reading. */
async function followLog(offset) {
  followController?.abort();
  followController = new AbortController();
  const { signal } = followController;
  // The log comes as bytes, so a character may be split between two replies. A streaming decoder joins it again.
  const decoder = new TextDecoder();
  let linesRead = [""];
  let isTaskFinal = false;
  while (!isTaskFinal && !signal.aborted) {
    const reply = await tryFetch(`${view.dataset.url}?offset=${offset}`, signal);
    const bytes = await reply?.arrayBuffer().catch(() => null);
    if (bytes) {
      offset = reply.headers.get("Next-Offset");
      isTaskFinal = reply.headers.get("Task-Final") === "true";
      if (isTaskFinal) view.dataset.whenEmpty = view.dataset.whenFinal;
      const unfinishedLine = linesRead.pop();
      const text = unfinishedLine + decoder.decode(bytes, { stream: !isTaskFinal });
      const newLines = text.split("\n").map(keepLastDrawing);
      linesRead = linesRead.concat(newLines).slice(-MAX_KEPT_LINES);
      lines = linesRead;
      if (bytes.byteLength > 0) showLog();
    } else {
      await sleep(RETRY_DELAY_MS);
    }
    await sleep(POLL_DELAY_MS);
  }
}

if (view) {
  followLog(view.dataset.offset);
  searchBox.addEventListener("input", () => {
    // A long log opens near its end, but a search must cover all of it.
    if (view.dataset.offset > 0) {
      view.dataset.offset = 0;
      followLog(0);
    }
    showLog();
  });
}
