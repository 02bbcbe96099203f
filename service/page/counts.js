// What has been counted since the browser's midnight, and its hours as a file.

import { action } from "./actions.js";
import { $, element, saveFile, setText, showRows } from "./element.js";
import { duration, percent } from "./format.js";
import { isCounted, placesOf } from "./places.js";
import { Poll } from "./poll.js";
import { call, fetchFile, serverTime } from "./server.js";
import { shown } from "./shown.js";

const HOUR_SECONDS = 3600;

let today = null; // the server's rows, once it has given them

const poll = new Poll({ everyMs: 2000, areas: [$("today")], work: fetchCounts });

const midnight = () => new Date(serverTime()).setHours(0, 0, 0, 0) / 1000;

export function changeStream() {
  show(null, "Waiting for the server…");
  poll.refresh();
}

async function fetchCounts(signal) {
  if (shown.model.task !== "detection") return;
  const query = { stream: shown.stream, since: midnight() };
  try {
    const { counts } = await call("GET", "counts", query, { signal });
    show(counts, watched(counts[0]?.watched_seconds, serverTime() / 1000 - query.since));
  } catch (error) {
    if (!error.status) throw error;
    show(null, `The counts can't be read: ${error.message}.`);
  }
}

function watched(seconds, elapsed) {
  if (seconds === undefined) return "Nothing has been counted today.";
  const share = Math.min(1, seconds / Math.max(1, elapsed));
  const part = share < 0.01 ? `under ${percent(0.01)}` : percent(share);
  return `Watched for ${duration(seconds)}, ${part} of today so far.`;
}

function show(counts, sentence) {
  today = counts;
  setText($("watched"), sentence);
  $("download-counts").hidden = !counts?.length;
  showTable();
}

function showTable() {
  const places = shown.state ? placesOf(shown.state.settings).filter(isCounted) : [];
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

function fileName(stream) {
  const date = new Date(serverTime());
  const parts = [date.getFullYear(), date.getMonth() + 1, date.getDate()];
  return `${stream}-counts-${parts.map((part) => String(part).padStart(2, "0")).join("-")}.csv`;
}

async function download(stream) {
  const { timeZone: timezone } = Intl.DateTimeFormat().resolvedOptions();
  const query = { stream, since: midnight(), every: HOUR_SECONDS, timezone, format: "csv" };
  saveFile(await fetchFile("counts", query), fileName(stream));
}

addEventListener("framed", showTable);
$("download-counts").onclick = action({
  perform: download,
  done: (stream) => `Today's hours are in ${fileName(stream)}.`,
});
