// The viewer's theme and zone. It runs before anything is drawn, so that neither is seen to change.
{
  const root = document.documentElement;
  const dark = matchMedia("(prefers-color-scheme: dark)");
  const applyTheme = () => (root.dataset.bsTheme = localStorage.theme || (dark.matches ? "dark" : "light"));
  applyTheme();
  dark.addEventListener("change", applyTheme);
  addEventListener("storage", applyTheme);

  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const cookie = `zone=${encodeURIComponent(zone)}`;
  const isKnown = () => document.cookie.split("; ").includes(cookie);
  const wasKnown = isKnown();
  document.cookie = `${cookie}; path=/; max-age=31536000; samesite=lax`;
  // After a journey, the page that has just come is in the old zone.
  if (!wasKnown && isKnown() && root.dataset.zone !== zone && "mayReload" in root.dataset) location.reload();
}
