// Follows a task's log, and searches it. The log is bytes, so a character may be split between two replies.
import { ask, pause } from "./connection.js";

const view = document.getElementById("log");
const search = document.getElementById("log-search");
const MOST_SHOWN = 3000;
const MOST_KEPT = 500_000;
let lines = [];
let following;

// Progress bars redraw a line after a carriage return. Keep only its last drawing, as a terminal would.
function lastDrawing(line) {
  const ending = line.endsWith("\r") ? "\r" : "";
  return (line.split("\r").findLast(Boolean) ?? "") + ending;
}

const visible = (line) => line.replace(/\x1b\[[0-9;?]*[A-Za-z]|\r/g, "");

function marked(line, pattern) {
  const mark = (text) => Object.assign(document.createElement("mark"), { textContent: text });
  return [...line.split(pattern).map((part, n) => (n % 2 ? mark(part) : part)), "\n"];
}

function show() {
  const atEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 20;
  const matches = document.getElementById("matches");
  if (search.value) {
    const pattern = new RegExp(`(${search.value.replace(/[^\w\s]/g, "\\$&")})`, "i");
    const found = lines.map(visible).filter((line) => pattern.test(line));
    view.replaceChildren("");
    found.slice(-MOST_SHOWN).forEach((line) => view.append(...marked(line, pattern)));
    if (!found.length) view.append("No line has that.");
    matches.textContent = `${found.length.toLocaleString("en")} line${found.length === 1 ? "" : "s"}`;
  } else {
    view.textContent = lines.slice(-MOST_SHOWN).map(visible).join("\n");
    matches.textContent = lines.length > MOST_SHOWN || view.dataset.offset > 0 ? "Only its end" : "";
  }
  if (atEnd) view.scrollTop = view.scrollHeight;
}

async function follow(offset) {
  following?.abort();
  const { signal } = (following = new AbortController());
  const decoder = new TextDecoder();
  let read = [""];
  for (let final = false; !final && !signal.aborted; await pause(200)) {
    const reply = await ask(`${view.dataset.url}?offset=${offset}`, signal);
    const bytes = await reply?.arrayBuffer().catch(() => null);
    if (!bytes) {
      await pause(2000);
      continue;
    }
    offset = reply.headers.get("Next-Offset");
    final = reply.headers.get("Task-Final") === "true";
    const fresh = (read.pop() + decoder.decode(bytes, { stream: !final })).split("\n").map(lastDrawing);
    lines = read = read.concat(fresh).slice(-MOST_KEPT);
    if (bytes.byteLength) show();
  }
}

if (view) {
  follow(view.dataset.offset);
  search.addEventListener("input", () => {
    // A long log opens at its end, but a search is of all of it.
    if (view.dataset.offset > 0) follow((view.dataset.offset = 0));
    show();
  });
}
