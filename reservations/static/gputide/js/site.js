// The behaviour that every page shares: live updates, copy buttons, "select all" boxes and the theme menu.
import { showConnectionState, sleep } from "./connection.js";

const COPIED_LABEL_MS = 1500;

/** Tells whether an attribute holds something that the viewer has unfolded, ticked or typed. */
function isViewerState(attribute, element) {
  // The server knows a form that is sent twice by its token, so that must not change between two clicks.
  if (element.name === "csrfmiddlewaretoken") return attribute === "value";
  if (attribute === "open" || attribute === "checked") return true;
  return attribute === "value" && element.matches("input:not([type=hidden], [type=checkbox])");
}

// A live update must not undo what the viewer has done.
Idiomorph.defaults.callbacks.beforeAttributeUpdated = (attribute, element) => !isViewerState(attribute, element);

document.addEventListener("htmx:sendError", () => showConnectionState({ isOnline: false }));
document.addEventListener("htmx:timeout", () => showConnectionState({ isOnline: false }));
document.addEventListener("htmx:beforeOnLoad", (event) => {
  showConnectionState({ isOnline: event.detail.xhr.status < 500 });
});

// A page that nobody can see does not ask for live updates.
document.addEventListener("htmx:beforeRequest", (event) => {
  if (event.target.id === "live" && document.hidden) event.preventDefault();
});

// Once the session has ended, a request is redirected to the sign-in page. Show that as a whole page, instead of
// swapping it into this one.
document.addEventListener("htmx:beforeSwap", (event) => {
  const finalUrl = new URL(event.detail.xhr.responseURL);
  if (finalUrl.pathname.startsWith("/accounts/")) {
    event.preventDefault();
    location.reload();
  }
});

// A copy button copies the text of the element before it.
document.addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  getSelection().selectAllChildren(target.previousElementSibling);
  // The clipboard API exists only over HTTPS, which a lab's own server may well lack.
  const wasCopied = document.execCommand("copy");
  target.textContent = wasCopied ? "Copied" : "Selected";
  await sleep(COPIED_LABEL_MS);
  target.textContent = "Copy";
});

// A checkbox with data-chooses ticks or clears all the checkboxes of that name.
document.addEventListener("change", ({ target }) => {
  if (!target.dataset.chooses) return;
  for (const checkbox of document.getElementsByName(target.dataset.chooses)) {
    checkbox.checked = target.checked;
  }
});

const themeMenu = document.getElementById("theme");
if (themeMenu) {
  themeMenu.value = localStorage.theme ?? "";
  themeMenu.addEventListener("change", () => {
    localStorage.theme = themeMenu.value;
    // viewer.js applies the theme on this event, which the browser itself sends only to other tabs.
    dispatchEvent(new Event("storage"));
  });
}
