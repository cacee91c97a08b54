// The booking form: its list of files, and the buttons that take one of the quote's alternatives.
//
// Each row of the list shows one input of the task. An input has the API's `path` and `unpack`, and gets its `upload`
// once that is complete. Its other properties are only for the row: `name`, `isFolder`, `sizeText` and `remarks`.
import { listChosenFiles, listDroppedFiles, makeBundles } from "./picking.js";
import { uploadBlob } from "./sending.js";

const STAGE_TEXTS = { reading: "Reading", sending: "Sending", waiting: "The connection is lost. It goes on from" };
const SIZE_UNITS = ["B", "KiB", "MiB", "GiB"];
// The path of the folder in which the task runs.
const WORKING_FOLDER = ".";

const form = document.getElementById("booking");
const dropZone = document.getElementById("files");
const inputsByRow = new Map();
// Uploads run one after another, each chained to this promise.
let uploadQueue = Promise.resolve();

function refreshQuote() {
  form.dispatchEvent(new Event("input"));
}

function isUploading() {
  return [...inputsByRow.values()].some((input) => !input.upload);
}

/** Tells whether the form books a command of the user's own, and not a template. */
function isCommandForm() {
  return dropZone.dataset.kind === "command";
}

function describeSize(bytes) {
  const power = Math.floor(Math.log2(bytes || 1) / 10);
  const unitIndex = Math.min(power, SIZE_UNITS.length - 1);
  const amount = bytes / 1024 ** unitIndex;
  // Going back to a number drops a decimal that is 0.
  const rounded = Number(amount.toFixed(1));
  return `${rounded} ${SIZE_UNITS[unitIndex]}`;
}

function describeBundleSize({ blob, paths, isFolder }) {
  if (!isFolder) return `${describeSize(blob.size)}.`;
  const noun = paths.length === 1 ? "file" : "files";
  return `${paths.length.toLocaleString("en")} ${noun}, ${describeSize(blob.size)}.`;
}

function describeDestination({ path = WORKING_FOLDER, unpack, isFolder }) {
  if (!unpack) return "Sent.";
  if (path !== WORKING_FOLDER) return `Sent. The task finds it in ${path}/.`;
  if (isFolder) return "Sent. The command runs in it.";
  return "Sent. It is unpacked where the task runs, with any folders that it has.";
}

function describeRemarks(leftOut, hasReplaced) {
  const remarks = [];
  if (leftOut.length > 0) remarks.push(`Left out: ${leftOut.join(", ")}.`);
  if (hasReplaced) remarks.push("It replaces the earlier one.");
  return remarks.join(" ");
}

/** Writes the uploaded inputs into the form's hidden field. The form cannot be booked while any is still on its way. */
function updateForm() {
  const uploadedInputs = [...inputsByRow.values()].filter((input) => input.upload);
  form.elements.inputs.value = JSON.stringify(uploadedInputs);
  const bookButton = form.elements.book;
  bookButton.disabled = isUploading();
  bookButton.textContent = isUploading() ? "Sending the files…" : "Book";
  refreshQuote();
}

function showUploaded(row, input) {
  const sentences = [input.sizeText, describeDestination(input), input.remarks];
  row.querySelector("span").textContent = sentences.filter(Boolean).join(" ");
  const canBecomeProject = input.isFolder && input.path !== WORKING_FOLDER && isCommandForm();
  row.querySelector(".choose").hidden = !canBecomeProject;
}

/** Makes one folder the project, in which the command runs. The other folders go under their own names. */
function chooseProject(project) {
  for (const [row, input] of inputsByRow) {
    if (input.isFolder) input.path = input === project ? WORKING_FOLDER : input.name;
    if (input.upload) showUploaded(row, input);
  }
  updateForm();
}

/** Returns the input in which the command runs. That is a folder, or an earlier task's folder, which has no name. */
function findProject() {
  return [...inputsByRow.values()].find((input) => {
    const isUnpackedInWorkingFolder = input.unpack && input.path === WORKING_FOLDER;
    return isUnpackedInWorkingFolder && (input.isFolder || !input.name);
  });
}

/** A command's first folder becomes its project. It takes the place of an earlier task's, or of one of its own name. */
function becomesProject(bundle, currentProject) {
  if (!bundle.isFolder || !isCommandForm()) return false;
  return !currentProject?.name || currentProject.name === bundle.name;
}

/** Adds an input to the list. Returns the row's parts, and a signal that is aborted when the row is removed. */
function addRow(input) {
  const row = dropZone.querySelector("template").content.firstElementChild.cloneNode(true);
  const [label, removeButton, progressBar, status, chooseButton] = row.children;
  const removal = new AbortController();

  const defaultName = input.unpack ? "The earlier task’s folder" : input.path;
  label.textContent = input.name ?? defaultName;
  removeButton.ariaLabel = `Remove ${label.textContent}`;
  progressBar.hidden = Boolean(input.upload);
  if (input.upload) showUploaded(row, input);

  chooseButton.addEventListener("click", () => chooseProject(input));
  removeButton.addEventListener("click", () => {
    removal.abort();
    inputsByRow.delete(row);
    row.remove();
    dropZone.querySelector("[type=file]").focus();
    updateForm();
  });

  inputsByRow.set(row, input);
  dropZone.querySelector("ul").append(row);
  return { row, progressBar, status, signal: removal.signal };
}

/** Removes the rows that have this name, and the row of `replacedProject`. Tells whether there were any. */
function removeReplacedRows(name, replacedProject) {
  let hasRemoved = false;
  for (const [row, input] of [...inputsByRow]) {
    const inputName = input.name ?? input.path;
    if (inputName === name || input === replacedProject) {
      const removeButton = row.querySelector("button");
      removeButton.click();
      hasRemoved = true;
    }
  }
  return hasRemoved;
}

function addBundle(bundle) {
  const { name, path, unpack, isFolder } = bundle;
  const currentProject = findProject();
  const isProject = becomesProject(bundle, currentProject);
  const hasReplaced = removeReplacedRows(name, isProject ? currentProject : null);
  const input = { name, path: isProject ? WORKING_FOLDER : path, unpack, isFolder };
  const rowParts = addRow(input);

  const isInWorkingFolder = isProject || !isFolder;
  const bringsRequirements = isInWorkingFolder && bundle.paths.includes("requirements.txt");
  if (bringsRequirements && form.elements.install) form.elements.install.checked = true;

  uploadQueue = uploadQueue.then(() => uploadBundle(bundle, input, rowParts, hasReplaced));
  updateForm();
}

async function uploadBundle(bundle, input, { row, progressBar, status, signal }, hasReplaced) {
  const totalBytes = bundle.blob.size;
  const showProgress = (stage, doneBytes) => {
    progressBar.max = totalBytes;
    progressBar.value = doneBytes;
    status.textContent = `${STAGE_TEXTS[stage]} ${describeSize(doneBytes)} of ${describeSize(totalBytes)}.`;
  };
  try {
    input.upload = await uploadBlob(dropZone.dataset.url, bundle.blob, signal, showProgress);
    input.sizeText = describeBundleSize(bundle);
    input.remarks = describeRemarks(bundle.leftOut, hasReplaced);
    showUploaded(row, input);
  } catch (error) {
    // The row stays on the page to show the error, but it is no longer an input of the task.
    inputsByRow.delete(row);
    row.className = "failed";
    status.textContent = error.message;
  }
  progressBar.hidden = true;
  updateForm();
}

function addFiles(entries) {
  for (const bundle of makeBundles(entries)) addBundle(bundle);
}

function setUpDropZone() {
  // The form has inputs already if it repeats an earlier task, or if it has come back with errors.
  const initialInputs = JSON.parse(form.elements.inputs.value || "null") ?? [];
  for (const input of initialInputs) addRow(input);

  dropZone.addEventListener("change", ({ target }) => {
    addFiles(listChosenFiles(target));
    target.value = "";
  });
  // Files can be dropped anywhere on the page. Otherwise a drop that misses would have the browser open the file.
  addEventListener("dragover", (event) => {
    event.preventDefault();
    dropZone.classList.add("dragging");
  });
  addEventListener("dragleave", () => dropZone.classList.remove("dragging"));
  addEventListener("drop", async (event) => {
    dropZone.classList.remove("dragging");
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    addFiles(await listDroppedFiles(event.dataTransfer));
  });
  addEventListener("beforeunload", (event) => {
    if (isUploading()) event.preventDefault();
  });
}

/** Fills in the values that one of the quote's buttons offers. A button that says "Book it" then books. */
function takeAlternative(button) {
  const fields = form.elements;
  for (const [name, value] of Object.entries(JSON.parse(button.dataset.values))) {
    const field = fields[name];
    if (field.type === "checkbox") {
      field.checked = value;
    } else {
      field.value = value ?? "";
    }
  }
  if ("books" in button.dataset) {
    fields.book.click();
    return;
  }
  form.querySelector("details").open = true;
  fields.book.focus();
  refreshQuote();
}

// The form for a hold takes no files.
if (dropZone) setUpDropZone();

form.addEventListener("click", ({ target }) => {
  const button = target.closest(".alternative");
  if (button) takeAlternative(button);
});
