// Fetches in the background, and shows a banner while the server cannot be reached.
const TIMEOUT_MS = 40_000;

export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

export function showConnectionState({ isOnline }) {
  document.getElementById("offline").hidden = isOnline;
}

/** Fetches a URL. Returns the reply if it is a success, and otherwise null. */
export async function tryFetch(url, signal = AbortSignal.timeout(TIMEOUT_MS)) {
  const reply = await fetch(url, { signal, redirect: "manual" }).catch(() => null);
  // A redirect means that the session has ended. Reloading shows the sign-in page.
  if (reply?.type === "opaqueredirect") location.reload();
  // A request that the page itself has aborted says nothing about the connection.
  const wasAborted = signal.reason?.name === "AbortError";
  if (!wasAborted) showConnectionState({ isOnline: reply !== null && reply.status < 500 });
  return reply?.ok ? reply : null;
}

/** Calls an action now, and then at an interval whenever the page is visible. */
export function repeatWhileVisible(action, intervalSeconds) {
  action();
  setInterval(() => {
    if (!document.hidden) action();
  }, intervalSeconds * 1000);
}
