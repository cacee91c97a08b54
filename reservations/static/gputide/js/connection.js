// Fetching in the background, and saying so when that fails.
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export function noteConnection(isUp) {
  document.getElementById("offline").hidden = isUp;
}

/** Null if there is no good reply. */
export async function ask(url, signal = AbortSignal.timeout(40_000)) {
  const reply = await fetch(url, { signal, redirect: "manual" }).catch(() => null);
  if (reply?.type === "opaqueredirect") location.reload(); // the session has ended
  if (signal.reason?.name !== "AbortError") noteConnection(Boolean(reply && reply.status < 500));
  return reply?.ok ? reply : null;
}

/** Now, and then again and again while the page is seen. */
export function keepDoing(action, seconds) {
  action();
  setInterval(() => document.hidden || action(), seconds * 1000);
}
