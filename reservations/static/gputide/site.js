// The server shows times in this zone from the next request on.
const zone = encodeURIComponent(Intl.DateTimeFormat().resolvedOptions().timeZone);
document.cookie = `zone=${zone}; path=/; max-age=31536000; samesite=lax`;

if (matchMedia("(prefers-color-scheme: dark)").matches) {
  document.documentElement.dataset.bsTheme = "dark";
}

document.addEventListener("htmx:sendError", () => (document.getElementById("offline").hidden = false));
document.addEventListener("htmx:afterOnLoad", () => (document.getElementById("offline").hidden = true));

// A page that polls after its session has ended is redirected to sign in. Show that page, not a piece of it.
document.addEventListener("htmx:beforeSwap", (event) => {
  if (new URL(event.detail.xhr.responseURL).pathname.startsWith("/accounts/")) {
    event.preventDefault();
    location.reload();
  }
});
