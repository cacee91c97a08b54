// The timeline. Its times are the viewer's wall-clock time, as the server sends and reads them.
import { ask, keepDoing } from "./connection.js";

const root = document.getElementById("timeline");
const dialog = document.getElementById("slot");
const fields = document.getElementById("slot-form").elements;
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const clock = (date) => date.toLocaleTimeString("en-GB", { hour: "2-digit", minute: "2-digit" });
let isSelecting = false;
let drawn = "";

function label({ resource: { title, extendedProps: gpu } }) {
  const facts = [gpu.trouble, gpu.kind].filter(Boolean).join(": ");
  return { domNodes: [element("b", { textContent: title }), element("small", { textContent: facts })] };
}

function content({ event }) {
  if (event.display === "background") return "";
  const time = `${clock(event.start)}–${clock(event.end)}`;
  const { url, gpu = "" } = event.extendedProps ?? {};
  const text = { textContent: event.title || time, title: `${event.title}: ${gpu}, ${event.start.toDateString()}, ${time}` };
  return { domNodes: [url ? element("a", { ...text, href: url }) : element("span", text)] };
}

function offer({ startStr, endStr, resource: { extendedProps: gpu } }) {
  fields.host.value = gpu.host;
  fields.gpu_model.value = gpu.model;
  fields.start.value = startStr.slice(0, 16);
  fields.end.value = endStr.slice(0, 16);
  fields.hold.disabled = !gpu.mayHold;
  document.getElementById("no-account").hidden = gpu.mayHold;
  dialog.showModal();
}

function create() {
  const isWeek = root.dataset.days === "7";
  return EventCalendar.create(root, {
    view: "resourceTimelineDay",
    date: root.dataset.first,
    duration: { days: Number(root.dataset.days) },
    locale: "en-GB",
    headerToolbar: { start: "", center: "", end: "" },
    dayHeaderFormat: { weekday: isWeek ? "short" : "long", day: "numeric", month: isWeek ? "short" : "long" },
    slotDuration: isWeek ? "03:00" : "01:00",
    slotLabelInterval: isWeek ? "06:00" : "02:00",
    slotLabelFormat: isWeek ? { hour: "2-digit" } : clock,
    slotWidth: Math.max(isWeek ? 18 : 36, Math.floor((root.clientWidth - 190) / (isWeek ? 56 : 48))),
    snapDuration: isWeek ? "01:00" : "00:30",
    scrollTime: { hours: new Date(`${root.dataset.first}T00:00`) < new Date() ? Math.max(0, new Date().getHours() - 2) : 0 },
    nowIndicator: true,
    resourceLabelContent: label,
    eventContent: content,
    eventStartEditable: false,
    eventDurationEditable: false,
    selectable: true,
    selectLongPressDelay: 400,
    selectConstraint: ({ end }) => end > new Date(),
    select: offer,
    unselectAuto: false,
  });
}

if (root) {
  // EventCalendar calls itself a table and has no rows, which is worse for a screen reader than no roles at all.
  new MutationObserver(() => {
    for (const part of root.querySelectorAll("[role]:not(.ec-main)")) {
      for (const name of part.getAttributeNames()) if (/^(role|aria-(col|row).*)$/.test(name)) part.removeAttribute(name);
    }
    Object.assign(root.querySelector(".ec-main"), { tabIndex: 0, role: "region", ariaLabel: "GPUs against time" });
  }).observe(root, { childList: true, subtree: true });
  const calendar = create();
  root.addEventListener("pointerdown", () => (isSelecting = true));
  for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => (isSelecting = false));
  dialog.addEventListener("close", () => calendar.unselect());
  fields.host.addEventListener("change", () => {
    fields.gpu_model.value = "";
    fields.hold.disabled = false;
  });
  keepDoing(async () => {
    const text = await (await ask(root.dataset.url))?.text();
    // Drawing anew would end a drag, and take the keyboard's place away.
    if (!text || text === drawn || isSelecting || root.querySelector("a:focus")) return;
    const { resources, events } = JSON.parse((drawn = text));
    calendar.setOption("resources", resources);
    calendar.setOption("events", events);
  }, 15);
}
