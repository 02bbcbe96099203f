// Starts the live page, and chooses the stream that it shows.

import "./connection.js";
import * as counts from "./counts.js";
import * as drawing from "./drawing.js";
import { $, setText } from "./element.js";
import { markShownRow } from "./list.js";
import { askForKeyWhenRefused } from "./login.js";
import { Poll, refreshPolls, startPolls } from "./poll.js";
import * as review from "./review.js";
import { call } from "./server.js";
import { shown } from "./shown.js";
import * as snapshots from "./snapshots.js";
import * as stream from "./stream.js";
import * as viewer from "./viewer.js";

let firstListed = null; // shown when the address names no stream

// The first answer opens the page. Later ones notice a restart with another model.
const modelPoll = new Poll({ everyMs: 15_000, areas: [], work: showModel });

async function showModel(signal) {
  shown.model = await call("GET", "model", {}, { signal });
  const { name, task, device, precision, learns, classifier } = shown.model;
  const naming = classifier ? [`named by ${classifier.name}`] : [];
  setText($("model"), [name, task, ...naming, device, precision, ...(learns || classifier?.learns ? [] : ["doesn't learn"])].join(" · "));
  if (!$("main").hidden) return;
  [$("main").hidden, $("login").hidden] = [false, true];
  startPolls();
}

function showChosenStream() {
  const chosen = location.hash.slice(1) || firstListed || "default";
  if (chosen === shown.stream) return;
  shown.stream = chosen;
  document.title = `${chosen} · m2a`;
  for (const part of [viewer, stream, snapshots, review, counts, drawing]) part.changeStream();
  markShownRow();
}

addEventListener("hashchange", showChosenStream);
addEventListener("listed", ({ detail: streams }) => {
  firstListed ??= streams[0]?.stream;
  showChosenStream();
});
document.addEventListener("visibilitychange", refreshPolls);

askForKeyWhenRefused(() => modelPoll.start());
showChosenStream();
modelPoll.start();
