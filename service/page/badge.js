// A status as the server gave it. The page never works one out.

import { setText } from "./element.js";

const WORKING = ["healthy", "unguarded"];
const STILL_ANSWERING = ["degraded", "drifting", "doubtful"];

export function toneOf({ status, trouble }) {
  if (trouble) return STILL_ANSWERING.includes(status) ? "poor" : "bad";
  return WORKING.includes(status) ? "good" : "plain";
}

export function showBadge(badge, camera) {
  setText(badge, camera.headline ?? "Unknown"); // while the store can't supply the stream
  if (badge.dataset.tone !== toneOf(camera)) badge.dataset.tone = toneOf(camera);
}
