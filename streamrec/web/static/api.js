// Asking the server, once or again and again.

const TIMEOUT_MS = 45_000;
// Relative, for a proxy that serves this under a prefix; and without a password, which fetch refuses in a URL.
const base = location.origin + location.pathname;

export async function request(method, path) {
  let response;
  try {
    response = await fetch(new URL(path, base), { method, signal: AbortSignal.timeout(TIMEOUT_MS) });
  } catch {
    throw new Error("the server does not answer; check that `streamrec serve` or `streamrec run` is running");
  }
  if (response.status === 401) throw new Error("the token is no longer accepted; reload this page to sign in again");
  const body = await response.json().catch(() => null);
  if (!response.ok || body === null) throw new Error(body?.error ?? `the server answered ${response.status}`);
  return body;
}

/** `kind` is "users" or "items". */
export function pathOf(kind, id, rest = "", query = {}) {
  const dots = id === "." || id === ".."; // a browser would resolve these as folders
  return `${kind}/${dots ? "-" : encodeURIComponent(id)}${rest}?${new URLSearchParams(dots ? { ...query, dots: id } : query)}`;
}

/** Call `work` every few seconds while the page is in view. Returns a function that calls it now. */
export function poll(seconds, work) {
  let timer;
  let running = false;
  let again = false;
  async function turn() {
    clearTimeout(timer);
    again = running;
    if (running) return;
    running = true;
    try {
      await work();
    } finally {
      running = false;
      timer = setTimeout(() => document.hidden || turn(), again ? 0 : seconds * 1000);
    }
  }
  document.addEventListener("visibilitychange", () => document.hidden || turn());
  turn();
  return turn;
}
