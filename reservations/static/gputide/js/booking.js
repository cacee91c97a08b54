// The booking form: its files, and choosing one of the quote's alternatives.
import { chosen, dropped, parcels } from "./picking.js";
import { send } from "./sending.js";

const form = document.getElementById("booking");
const box = document.getElementById("files");
const STAGES = { reading: "Reading", sending: "Sending", waiting: "The connection is lost. It goes on from" };
const rows = new Map(); // a list item → its input, which has an `upload` once that is whole
let queue = Promise.resolve();

const changed = () => form.dispatchEvent(new Event("input"));
const isSending = () => [...rows.values()].some((input) => !input.upload);

function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(bytes || 1) / 10));
  return `${+(bytes / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

function store() {
  form.elements.inputs.value = JSON.stringify([...rows.values()].filter((input) => input.upload));
  Object.assign(form.elements.book, { disabled: isSending(), textContent: isSending() ? "Sending the files…" : "Book" });
  changed();
}

function place({ path = ".", unpack }) {
  if (!unpack) return "Sent.";
  return path === "." ? "Sent. What is in it goes straight into the task’s folder." : `Sent. The task finds it in ${path}/.`;
}

function addRow(input) {
  const row = box.querySelector("template").content.firstElementChild.cloneNode(true);
  const [name, button, bar, status] = row.children;
  const removal = new AbortController();
  name.textContent = input.name ?? (input.unpack ? "The earlier task’s folder" : input.path);
  button.ariaLabel = `Remove ${name.textContent}`;
  bar.hidden = Boolean(input.upload);
  status.textContent = input.upload ? place(input) : "Waiting for its turn.";
  button.addEventListener("click", () => {
    removal.abort();
    rows.delete(row);
    row.remove();
    box.querySelector("[type=file]").focus();
    store();
  });
  rows.set(row, input);
  box.querySelector("ul").append(row);
  return { row, bar, status, signal: removal.signal };
}

function add({ name, path, unpack, blob, paths, leftOut, isFolder }) {
  for (const [row, earlier] of rows) if (earlier.name === name) row.querySelector("button").click();
  // A command's first folder is its project, in which it runs.
  const isProject = isFolder && box.dataset.kind === "command" && ![...rows.values()].some((input) => input.unpack);
  const input = { name, path: isProject ? "." : path, unpack };
  const { row, bar, status, signal } = addRow(input);
  if (form.elements.install && (isProject || !isFolder) && paths.includes("requirements.txt")) form.elements.install.checked = true;
  const report = (stage, done) => {
    Object.assign(bar, { max: blob.size, value: done });
    status.textContent = `${STAGES[stage]} ${size(done)} of ${size(blob.size)}.`;
  };
  queue = queue.then(async () => {
    try {
      input.upload = await send(box.dataset.url, blob, signal, report);
      const count = isFolder ? `${paths.length.toLocaleString("en")} file${paths.length === 1 ? "" : "s"}, ` : "";
      status.textContent = `${count}${size(blob.size)}. ${place(input)}${leftOut.length ? ` Left out: ${leftOut.join(", ")}.` : ""}`;
    } catch (error) {
      rows.delete(row);
      row.className = "failed";
      status.textContent = error.message;
    }
    bar.hidden = true;
    store();
  });
  store();
}

if (box) {
  (JSON.parse(form.elements.inputs.value || "null") ?? []).forEach(addRow);
  box.addEventListener("change", ({ target }) => {
    parcels(chosen(target)).forEach(add);
    target.value = "";
  });
  // Anywhere on the page, since a drop that misses would have the browser open the file.
  addEventListener("dragover", (event) => {
    event.preventDefault();
    box.classList.add("dragging");
  });
  addEventListener("dragleave", () => box.classList.remove("dragging"));
  addEventListener("drop", async (event) => {
    box.classList.remove("dragging");
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    parcels(await dropped(event.dataTransfer)).forEach(add);
  });
  addEventListener("beforeunload", (event) => isSending() && event.preventDefault());
}

form.addEventListener("click", ({ target }) => {
  const offer = target.closest(".alternative")?.dataset;
  if (!offer) return;
  const fields = form.elements;
  fields.host.value = offer.host;
  fields.gpu_model.value = offer.gpuModel;
  if (offer.notBefore) {
    fields.moment.value = offer.notBefore;
    fields.when.value = fields.when.querySelector("[value=not_before]") ? "not_before" : "start_at";
  }
  form.querySelector("details").open = true;
  fields.book.focus();
  changed();
});
