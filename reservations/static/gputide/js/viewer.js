// Applies the viewer's theme, and tells the server their time zone. This runs before anything is drawn, so that the
// viewer sees neither of them change. It is not a module, so the braces keep its names out of the global scope.
{
  const COOKIE_LIFETIME_SECONDS = 365 * 24 * 60 * 60;
  const root = document.documentElement;

  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const applyTheme = () => {
    const systemTheme = prefersDark.matches ? "dark" : "light";
    root.dataset.bsTheme = localStorage.theme || systemTheme;
  };
  applyTheme();
  prefersDark.addEventListener("change", applyTheme);
  addEventListener("storage", applyTheme);

  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const zoneCookie = `zone=${encodeURIComponent(zone)}`;
  const hasZoneCookie = () => document.cookie.split("; ").includes(zoneCookie);
  const hadZoneCookie = hasZoneCookie();
  document.cookie = `${zoneCookie}; path=/; max-age=${COOKIE_LIFETIME_SECONDS}; samesite=lax`;

  // If the viewer has travelled, this page was rendered in their old zone. It is reloaded only if the new cookie was
  // really stored, because a browser that refuses cookies would otherwise reload for ever.
  const hasCookieChanged = !hadZoneCookie && hasZoneCookie();
  const isPageInOtherZone = root.dataset.zone !== zone;
  if (hasCookieChanged && isPageInOtherZone && "mayReload" in root.dataset) location.reload();
}
