// Follows a task's log. The log is bytes, so a character may be split between two replies.
const view = document.getElementById("log");
const decoder = new TextDecoder();
const MAX_CHARACTERS = 500_000;
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// Progress bars redraw a line after a carriage return. Keep only its last drawing, as a terminal would.
function lastDrawing(line) {
  const ending = line.endsWith("\r") ? "\r" : "";
  return (line.split("\r").findLast(Boolean) ?? "") + ending;
}

let text = "";
let offset = view.dataset.offset;
let final = false;
while (!final) {
  try {
    const reply = await fetch(`${view.dataset.url}?offset=${offset}`, { redirect: "error" });
    if (!reply.ok) throw new Error(reply.statusText);
    const bytes = await reply.arrayBuffer();
    offset = reply.headers.get("Next-Offset");
    final = reply.headers.get("Task-Final") === "true";
    text = (text + decoder.decode(bytes, { stream: !final })).split("\n").map(lastDrawing).join("\n");
    text = text.slice(-MAX_CHARACTERS);
    const atEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 20;
    view.textContent = text.replace(/\x1b\[[0-9;?]*[A-Za-z]|\r/g, "");
    if (atEnd) view.scrollTop = view.scrollHeight;
    await pause(200);
  } catch {
    await pause(2000);
  }
}
