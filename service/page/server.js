// Calls to the server. The key lives only as long as the tab.

export class NeedsKey extends Error {}

export function useKey(key) {
  sessionStorage.setItem("m2a-key", key);
}

export async function call(method, route, query = {}, body = undefined) {
  const key = sessionStorage.getItem("m2a-key");
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  if (body && !(body instanceof Blob)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const response = await fetch(`${route}?${new URLSearchParams(query)}`, { method, headers, body });
  const reply = await response.json().catch(() => ({ error: response.statusText }));
  if (response.status === 401 || response.status === 403) throw new NeedsKey(reply.error);
  if (!response.ok) throw Object.assign(new Error(reply.error), { status: response.status });
  if (reply.warnings) throw new Error(reply.warnings.join("; ")); // such as a change that isn't saved
  return reply;
}
