// What has been counted since the browser's midnight.

import { $, element, setText, showRows } from "./element.js";
import { duration, midnight, percent } from "./format.js";
import { showHours } from "./hours.js";
import { isCounted, placesOf } from "./places.js";
import { Poll } from "./poll.js";
import { call, serverTime } from "./server.js";
import { shown, shows } from "./shown.js";

let today = null; // the server's rows, once it has given them

new Poll({
  everyMs: 2000,
  areas: [$("today")],
  when: () => shows("live") && shown.model.task === "detection",
  work: fetchCounts,
});

const countedPlaces = () => (shown.state ? placesOf(shown.state.settings).filter(isCounted) : []);

export function changeStream() {
  show(null, "Waiting for the server…");
}

async function fetchCounts(signal) {
  const query = { stream: shown.stream, since: midnight(serverTime()) };
  try {
    const { counts } = await call("GET", "counts", query, { signal });
    show(counts, watched(counts[0]?.watched_seconds, serverTime() / 1000 - query.since));
    await showHours(query, counts, signal);
  } catch (error) {
    if (!error.status) throw error;
    show(null, `The counts can't be read: ${error.message}.`);
  }
}

function watched(seconds, elapsed) {
  if (seconds === undefined) {
    return countedPlaces().length ? "Nothing has been counted today." : "Draw a line or a zone on the picture to count what passes.";
  }
  const share = Math.min(1, seconds / Math.max(1, elapsed));
  const part = share < 0.01 ? `under ${percent(0.01)}` : percent(share);
  return `Watched for ${duration(seconds)}, ${part} of today so far.`;
}

function show(counts, sentence) {
  today = counts;
  setText($("watched"), sentence);
  $("download-counts").hidden = !counts?.length && !countedPlaces().length;
  if (!counts) $("by-hour").hidden = true;
  showTable();
}

function showTable() {
  const places = countedPlaces();
  const inZones = new Map(Object.entries(shown.frame?.prediction.zones ?? {}));
  const names = new Set([...places.map(({ name }) => name), ...(today ?? []).map((c) => c.place)]);
  const rows = [...names].flatMap((name) => {
    const isFormer = shown.state && !places.some((place) => place.name === name);
    return rowsOf(name, inZones.get(name), isFormer);
  });
  $("count-table").hidden = !today || !rows.length;
  $("count-table").classList.toggle("has-zones", places.some(({ setting }) => setting === "zones"));
  showRows($("count-rows"), rows, {
    key: ({ key }) => key,
    create: ({ cells: [, ...others] }) =>
      element("tr", {}, element("th", { scope: "row" }), ...others.map(() => element("td"))),
    update: (row, { cells }) => cells.forEach((text, column) => setText(row.cells[column], text)),
  });
}

// A row for each class that has passed the place today or is in it now, or else one of zeros.
function rowsOf(name, inZone, isFormer) {
  const counts = (today ?? []).filter(({ place, label }) => place === name && label !== null);
  const inside = new Map(Object.entries(inZone ?? {}));
  const labels = [...new Set([...counts.map(({ label }) => label), ...inside.keys()])].sort();
  return (labels.length ? labels : [null]).map((label) => {
    const passed = ["in", "out"].map((way) =>
      counts.find((each) => each.label === label && each.direction === way)?.count ?? 0);
    const figures = [...passed, inZone ? inside.get(label) ?? 0 : ""];
    const place = isFormer ? `${name} (former)` : name;
    const cells = [place, label ?? "–", ...figures.map((figure) => figure.toLocaleString())];
    return { key: JSON.stringify([name, label]), cells };
  });
}

addEventListener("framed", showTable);
