// Calls to the server. The key lives only as long as the tab.

const KEY = "m2a-key";
const PATIENCE_MS = 60_000;

let clockOffsetMs = 0;

export const storedKey = () => sessionStorage.getItem(KEY);
export const useKey = (key) => sessionStorage.setItem(KEY, key);

// The operator's own clock may be minutes out.
export const serverTime = () => Date.now() + clockOffsetMs;

export async function call(method, route, query, options) {
  return (await request(method, route, query, options)).json();
}

export async function fetchFile(route, query) {
  return (await request("GET", route, query)).blob();
}

// The first `most` items of a paged route, with the rest of its last reply.
export async function fetchPages(route, field, query, most, options) {
  const items = [];
  let reply;
  do {
    const page = { limit: Math.min(most - items.length, 1000), ...(reply && { after: reply.next }) };
    reply = await call("GET", route, { ...query, ...page }, options);
    items.push(...reply[field]);
  } while (reply.next && items.length < most);
  return { ...reply, [field]: items };
}

export function nullIfMissing(error) {
  if (error.status === 404) return null;
  throw error;
}

async function request(method, route, query = {}, { json, body, signal, patienceMs = PATIENCE_MS } = {}) {
  const headers = { ...authorization(), ...(json && { "Content-Type": "application/json" }) };
  const response = await fetch(`${route}?${new URLSearchParams(query)}`, {
    method,
    headers,
    body: json ? JSON.stringify(json) : body,
    signal: AbortSignal.any([AbortSignal.timeout(patienceMs), ...(signal ? [signal] : [])]),
  }).catch(() => {
    throw new Error("the server doesn't answer");
  });
  if (response.headers.has("Date")) clockOffsetMs = Date.parse(response.headers.get("Date")) - Date.now();
  const { status } = response;
  const isRefused = status === 401 || status === 403;
  if (!isRefused) dispatchEvent(new Event("admitted"));
  if (response.ok) return response;

  const reply = await response.json().catch(() => ({})); // a proxy's errors aren't JSON
  const error = Object.assign(new Error(reply.error ?? `the server answered with status ${status}`), { status });
  if (isRefused) dispatchEvent(new CustomEvent("keyrefused", { detail: error }));
  throw error;
}

// A header holds bytes, and the server compares them with its key's UTF-8.
function authorization() {
  if (!storedKey()) return {};
  return { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(storedKey()))}` };
}
