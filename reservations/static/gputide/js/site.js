// What every page needs.
import { noteConnection, pause } from "./connection.js";

const on = (name, handle) => document.addEventListener(name, handle);

// An update leaves alone what the viewer has typed, ticked or unfolded.
Idiomorph.defaults.callbacks.beforeAttributeUpdated = (name, element) =>
  !(name === "open" || name === "checked" || (name === "value" && element.matches("input:not([type=hidden], [type=checkbox])")));

on("htmx:sendError", () => noteConnection(false));
on("htmx:timeout", () => noteConnection(false));
on("htmx:beforeOnLoad", ({ detail }) => noteConnection(detail.xhr.status < 500));
on("htmx:beforeRequest", (event) => event.target.id === "live" && document.hidden && event.preventDefault());

// A page that asks after its session has ended is redirected to sign in. Show that page, not a piece of it.
on("htmx:beforeSwap", (event) => {
  if (new URL(event.detail.xhr.responseURL).pathname.startsWith("/accounts/")) {
    event.preventDefault();
    location.reload();
  }
});

on("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  getSelection().selectAllChildren(target.previousElementSibling);
  // The clipboard API exists only over https, which a lab's own server may well lack.
  target.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  await pause(1500);
  target.textContent = "Copy";
});

on("change", ({ target }) => {
  if (!target.dataset.chooses) return;
  document.getElementsByName(target.dataset.chooses).forEach((box) => (box.checked = target.checked));
});

const theme = document.getElementById("theme");
if (theme) {
  theme.value = localStorage.theme ?? "";
  theme.addEventListener("change", () => {
    localStorage.theme = theme.value;
    dispatchEvent(new Event("storage"));
  });
}
