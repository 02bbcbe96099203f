// One camera in the grid: its picture, its status, and today's counts or what it sees.

import { showBadge, toneOf } from "./badge.js";
import { element, setText } from "./element.js";
import { ago, inWords } from "./format.js";
import { serverTime } from "./server.js";
import { followCamera } from "./tile-pictures.js";

export function createTile({ stream }) {
  return element("li", {}, element("a", { className: "tile", href: `#${stream}` },
    element("div", { className: "caption" },
      element("h2", {}, stream), element("span", { className: "badge" }), element("div", { className: "tally" })),
    element("div", { className: "screen" }, element("canvas", { width: 0, height: 0, ariaHidden: true }), element("p"))));
}

export function updateTile({ firstChild: tile }, camera) {
  const [[, badge, tally], [, sentence]] = [...tile.children].map(({ children }) => children);
  const tone = toneOf(camera);
  if (tile.dataset.tone !== tone) tile.dataset.tone = tone;
  tile.classList.toggle("silent", isStill(camera));
  showBadge(badge, camera);
  setText(sentence, tone === "good" ? "" : camera.sentence ?? "");
  showTally(tally, [...lastSeen(camera), ...(counts(camera) ?? sight(camera))]);
  followCamera(tile, camera);
}

const isStill = ({ status }) => status === "silent" || status === "stopped";

// A part in an array of its own is a figure.
function showTally(tally, parts) {
  if (tally.textContent === parts.join("")) return;
  tally.replaceChildren(...parts.map((part) => (Array.isArray(part) ? element("b", {}, ...part) : part)));
}

function lastSeen(camera) {
  if (!isStill(camera)) return [];
  const text = camera.last_frame ? `Last frame ${ago(camera.last_frame, serverTime())}` : "No frame yet";
  return [camera.today?.length ? `${text} · ` : text];
}

function counts(camera) {
  const { today, places } = camera;
  const names = [...new Set([...(today ?? []).map(({ place }) => place), ...(places ?? [])])];
  if (!names.length || (isStill(camera) && !today?.length)) return null;
  const total = (place, way) => (today ?? [])
    .filter((row) => row.place === place && row.direction === way)
    .reduce((sum, { count }) => sum + count, 0);
  const parts = names.flatMap((place, index) => [
    index ? " · " : "Today ",
    ...(names.length > 1 ? [`${place} `] : []),
    [total(place, "in").toLocaleString()], " in, ", [total(place, "out").toLocaleString()], " out",
  ]);
  return names.length > 1 ? parts : [...parts, ` at ${names[0]}`];
}

function sight(camera) {
  const { now } = camera;
  if (now == null || isStill(camera)) return [];
  const areCounts = typeof now === "object" && !Array.isArray(now); // which come in no steady order
  return ["Sees ", [inWords(areCounts ? Object.fromEntries(Object.entries(now).sort()) : now)]];
}
