// The timeline of GPUs and their reservations. Its times are the viewer's wall-clock time, which is how the server
// sends and reads them.
import { repeatWhileVisible, tryFetch } from "./connection.js";

const REFRESH_SECONDS = 15;
const LABEL_COLUMN_PIXELS = 190;
// The timeline opens this many hours before the present.
const PAST_HOURS_IN_VIEW = 2;
const MINUTE_PRECISION_LENGTH = "2025-01-06T00:00".length;
const TABLE_ATTRIBUTE_PATTERN = /^(role|aria-(col|row).*)$/;

const root = document.getElementById("timeline");
const slotDialog = document.getElementById("slot");
const slotFields = document.getElementById("slot-form").elements;
const anyCardNote = document.getElementById("any-card");
let isSelecting = false;
let drawnJson = "";

function createElement(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

function formatTime(date) {
  return date.toLocaleTimeString("en-GB", { hour: "2-digit", minute: "2-digit" });
}

function renderGpuLabel({ resource }) {
  const gpu = resource.extendedProps;
  const details = [gpu.trouble, gpu.kind].filter(Boolean).join(": ");
  const nameNode = createElement("b", { textContent: resource.title });
  const detailsNode = createElement("small", { textContent: details });
  return { domNodes: [nameNode, detailsNode] };
}

function renderEvent({ event }) {
  if (event.display === "background") return "";
  const { url, gpu = "" } = event.extendedProps ?? {};
  const times = `${formatTime(event.start)}–${formatTime(event.end)}`;
  const properties = {
    textContent: event.title || times,
    title: `${event.title}: ${gpu}, ${event.start.toDateString()}, ${times}`,
  };
  const node = url ? createElement("a", { ...properties, href: url }) : createElement("span", properties);
  return { domNodes: [node] };
}

/** Offers to book the time that the viewer has selected on a GPU. */
function openSlotDialog({ startStr, endStr, resource }) {
  const gpu = resource.extendedProps;
  slotFields.host.value = gpu.host;
  slotFields.gpu_model.value = gpu.model;
  slotFields.start.value = startStr.slice(0, MINUTE_PRECISION_LENGTH);
  slotFields.end.value = endStr.slice(0, MINUTE_PRECISION_LENGTH);
  slotFields.hold.disabled = !gpu.mayHold;
  document.getElementById("no-account").hidden = gpu.mayHold;
  anyCardNote.hidden = !gpu.hasTwins;
  anyCardNote.querySelector("b").textContent = gpu.index;
  slotDialog.showModal();
}

/** Returns the width at which so many slots fill the timeline, unless that is less than the minimum. */
function fittingSlotWidth({ slotCount, minPixels }) {
  const availablePixels = root.clientWidth - LABEL_COLUMN_PIXELS;
  return Math.max(minPixels, Math.floor(availablePixels / slotCount));
}

function weekOptions() {
  return {
    dayHeaderFormat: { weekday: "short", day: "numeric", month: "short" },
    slotDuration: "03:00",
    slotLabelInterval: "06:00",
    slotLabelFormat: { hour: "2-digit" },
    slotWidth: fittingSlotWidth({ slotCount: 56, minPixels: 18 }),
    snapDuration: "01:00",
  };
}

function dayOptions() {
  return {
    dayHeaderFormat: { weekday: "long", day: "numeric", month: "long" },
    slotDuration: "01:00",
    slotLabelInterval: "02:00",
    slotLabelFormat: formatTime,
    slotWidth: fittingSlotWidth({ slotCount: 48, minPixels: 36 }),
    snapDuration: "00:30",
  };
}

function firstHourInView() {
  const now = new Date();
  const startOfFirstDay = new Date(`${root.dataset.first}T00:00`);
  const hasFirstDayBegun = startOfFirstDay < now;
  return hasFirstDayBegun ? Math.max(0, now.getHours() - PAST_HOURS_IN_VIEW) : 0;
}

function createCalendar() {
  const days = Number(root.dataset.days);
  const scaleOptions = days === 7 ? weekOptions() : dayOptions();
  return EventCalendar.create(root, {
    view: "resourceTimelineDay",
    date: root.dataset.first,
    duration: { days },
    locale: "en-GB",
    headerToolbar: { start: "", center: "", end: "" },
    ...scaleOptions,
    scrollTime: { hours: firstHourInView() },
    nowIndicator: true,
    resourceLabelContent: renderGpuLabel,
    eventContent: renderEvent,
    eventStartEditable: false,
    eventDurationEditable: false,
    selectable: true,
    selectLongPressDelay: 400,
    selectConstraint: ({ end }) => end > new Date(),
    select: openSlotDialog,
    unselectAuto: false,
  });
}

/** EventCalendar marks itself as a table but has no rows, which is worse for a screen reader than no roles at all. */
function replaceTableRoles() {
  for (const element of root.querySelectorAll("[role]:not(.ec-main)")) {
    for (const name of element.getAttributeNames()) {
      if (TABLE_ATTRIBUTE_PATTERN.test(name)) element.removeAttribute(name);
    }
  }
  const main = root.querySelector(".ec-main");
  main.tabIndex = 0;
  main.role = "region";
  main.ariaLabel = "GPUs against time";
}

async function refreshCalendar(calendar) {
  const reply = await tryFetch(root.dataset.url);
  const json = await reply?.text();
  if (!json || json === drawnJson) return;
  // Redrawing would end a drag, or take the keyboard's focus away from a link.
  if (isSelecting || root.querySelector("a:focus")) return;

  drawnJson = json;
  const { resources, events } = JSON.parse(json);
  calendar.setOption("resources", resources);
  calendar.setOption("events", events);
}

function startSelecting() {
  isSelecting = true;
}

function stopSelecting() {
  isSelecting = false;
}

if (root) {
  new MutationObserver(replaceTableRoles).observe(root, { childList: true, subtree: true });
  const calendar = createCalendar();
  root.addEventListener("pointerdown", startSelecting);
  addEventListener("pointerup", stopSelecting);
  addEventListener("pointercancel", stopSelecting);
  slotDialog.addEventListener("close", () => calendar.unselect());
  // What was filled in for the selected GPU does not apply to another host.
  slotFields.host.addEventListener("change", () => {
    slotFields.gpu_model.value = "";
    slotFields.hold.disabled = false;
    anyCardNote.hidden = true;
  });
  repeatWhileVisible(() => refreshCalendar(calendar), REFRESH_SECONDS);
}
