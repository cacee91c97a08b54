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

function place({ path = ".", unpack, isFolder }) {
  if (!unpack) return "Sent.";
  if (path !== ".") return `Sent. The task finds it in ${path}/.`;
  return isFolder ? "Sent. The command runs in it." : "Sent. It is unpacked where the task runs, with any folders that it has.";
}

function describe(row, input) {
  row.querySelector("span").textContent = [input.facts, place(input), input.remarks].filter(Boolean).join(" ");
  row.querySelector(".choose").hidden = !(input.isFolder && input.path !== "." && box.dataset.kind === "command");
}

function runIn(chosen) {
  for (const [row, input] of rows) {
    if (input.isFolder) input.path = input === chosen ? "." : input.name;
    if (input.upload) describe(row, input);
  }
  store();
}

function addRow(input) {
  const row = box.querySelector("template").content.firstElementChild.cloneNode(true);
  const [name, button, bar, status, choose] = row.children;
  const removal = new AbortController();
  name.textContent = input.name ?? (input.unpack ? "The earlier task’s folder" : input.path);
  button.ariaLabel = `Remove ${name.textContent}`;
  bar.hidden = Boolean(input.upload);
  if (input.upload) describe(row, input);
  choose.addEventListener("click", () => runIn(input));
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
  // A command's first folder is its project, in which it runs. It takes the place of an earlier task's, which has no name.
  const mayBeProject = isFolder && box.dataset.kind === "command";
  const project = [...rows.values()].find((earlier) => earlier.unpack && earlier.path === "." && (earlier.isFolder || !earlier.name));
  const isProject = mayBeProject && (project?.name ?? name) === name;
  const replaced = [...rows].filter(([, earlier]) => (earlier.name ?? earlier.path) === name || (isProject && earlier === project));
  replaced.forEach(([row]) => row.querySelector("button").click());
  const input = { name, path: isProject ? "." : path, unpack, isFolder };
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
      input.facts = `${count}${size(blob.size)}.`;
      input.remarks = [leftOut.length && `Left out: ${leftOut.join(", ")}.`, replaced.length && "It replaces the earlier one."].filter(Boolean).join(" ");
      describe(row, input);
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
  const button = target.closest(".alternative");
  if (!button) return;
  const [fields, offer] = [form.elements, button.dataset];
  if (button.id === "right-size") {
    fields.right_size.checked = true;
  } else {
    fields.host.value = offer.host;
    fields.gpu_model.value = offer.gpuModel;
  }
  if (offer.notBefore) {
    fields.moment.value = offer.notBefore;
    fields.when.value = fields.when.querySelector("[value=not_before]") ? "not_before" : "start_at";
  }
  form.querySelector("details").open = true;
  fields.book.focus();
  changed();
});
