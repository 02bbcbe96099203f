// A status as the server gave it. The page never works one out.

import { setText } from "./element.js";

export function showBadge(badge, { status, trouble }) {
  setText(badge, status ?? "unknown"); // while the store can't supply the stream
  badge.className = ["badge", status, trouble && "trouble"].filter(Boolean).join(" ");
}
