// The live page. Whatever the server sends is set as text, never as markup.

import { photoWithBoxes } from "./boxes.js";
import { drawChart } from "./chart.js";
import { element } from "./element.js";
import { NeedsKey, call, useKey } from "./server.js";

const REFRESH_MS = 1500;
const DRIFT_ALERT = 0.35; // as in the alert rule
const SILENT_MS = 15 * 60 * 1000;

const $ = (id) => document.getElementById(id);
const percent = (value, digits = 0) => (value == null ? "–" : `${(100 * value).toFixed(digits)} %`);
const decimal = (value) => value?.toFixed(2) ?? "–";

let stream = location.hash.slice(1);
let pages = 1;
let model;

// Redrawing a list that hasn't changed would take the focus off its buttons.
function showList(id, items, draw) {
  const content = JSON.stringify([stream, items]);
  if ($(id).shown !== content) $(id).replaceChildren(...items.map(draw));
  $(id).shown = content;
}

function bar([label, share, text = percent(share)]) {
  const filled = element("i");
  filled.style.width = `${100 * share}%`;
  const name = element("span", { title: label }, label);
  return element("li", {}, name, filled, element("span", {}, text));
}

function health({ verdict, drift, changed }) {
  if (Date.now() - Date.parse(changed) > SILENT_MS) return "silent";
  if (verdict !== "doubtful" && drift > DRIFT_ALERT) return "drifting";
  return { off: "unguarded" }[verdict] ?? verdict ?? "saved";
}

function streamRow(summary) {
  const stats = summary.step == null ? "" : `step ${summary.step} · drift ${decimal(summary.drift)}`;
  const button = element(
    "button",
    { onclick: () => (location.hash = summary.stream), ariaCurrent: summary.stream === stream },
    element("strong", {}, summary.stream),
    element("span", { className: `badge ${health(summary)}` }, health(summary)),
    element("small", {}, stats),
  );
  return element("li", {}, button);
}

function snapshotRow({ id, created, step }) {
  const restore = action(`Restored step ${step}.`, () => call("POST", "restore", { stream, snapshot: id }),
    () => `Replace what ${stream} has learned with step ${step}?`);
  return element("li", {},
    element("time", {}, new Date(created).toLocaleString()),
    element("span", {}, `step ${step}`),
    element("button", { onclick: restore }, "Restore"));
}

async function showStreams() {
  const streams = [];
  let after = "";
  for (let page = 0; page < pages && after !== null; page++) {
    const reply = await call("GET", "streams", { after });
    streams.push(...reply.streams);
    after = reply.next;
  }
  stream ||= streams[0]?.stream ?? "default";
  showList("streams", streams, streamRow);
  $("no-streams").hidden = streams.length > 0;
  $("more").hidden = after === null;
}

async function showStream() {
  const query = { stream };
  const [state, { history }, { snapshots }] = await Promise.all([
    call("GET", "state", query),
    call("GET", "history", query),
    call("GET", "snapshots", query).catch(() => ({ snapshots: [] })), // the store may be down
  ]);
  if (query.stream !== stream) return;
  const { verdict, explanation, events } = state.guard;
  const badge = health({ verdict, drift: state.drift, changed: state.last_frame });
  const texts = {
    stream,
    verdict: badge,
    explanation,
    step: state.step.toLocaleString(),
    frames: state.frames.toLocaleString(),
    drift: decimal(state.drift),
    agreement: percent(state.agreement),
    distance: percent(state.distance, 1),
  };
  for (const [id, text] of Object.entries(texts)) $(id).textContent = text;
  $("verdict").className = `badge ${badge}`;
  for (const button of $("families").children) {
    button.ariaPressed = button.textContent === state.settings.family;
  }
  drawChart($("confidence-chart"), history, ["frozen_confidence", "adapted_confidence"]);
  drawChart($("drift-chart"), history, ["drift"], DRIFT_ALERT);
  const shares = Object.entries(state.class_shares).filter(([, share]) => share > 0);
  showList("shares", shares.sort((a, b) => b[1] - a[1]).slice(0, 4), bar);
  showList("events", events.toReversed(), ({ frame, reason }) =>
    element("li", {}, element("time", {}, `frame ${frame}`), element("span", {}, reason)));
  showList("snapshots", snapshots.toReversed(), snapshotRow);
}

async function refresh() {
  let trouble = "";
  try {
    model ??= await call("GET", "model");
    const facts = [model.name, model.task, model.device, model.precision];
    $("model").textContent = [...facts, ...(model.learns ? [] : ["doesn't learn"])].join(" · ");
    [$("main").hidden, $("login").hidden] = [false, true];
    await showStreams();
    await showStream();
  } catch (error) {
    trouble = error instanceof NeedsKey ? "locked" : error.message;
    if (error instanceof NeedsKey) [$("main").hidden, $("login").hidden] = [true, false];
    if (error.status === 404 || error.status === 422) stream = ""; // it has been deleted
  }
  $("connection").textContent = trouble || "live";
  $("connection").classList.toggle("live", !trouble);
}

function action(done, perform, question) {
  return async (event) => {
    event.preventDefault();
    if (question && !confirm(question())) return;
    try {
      await perform(event);
      Object.assign($("notice"), { textContent: done, className: "" });
    } catch (error) {
      Object.assign($("notice"), { textContent: error.message, className: "failed" });
      $("notice").scrollIntoView({ block: "nearest" });
    }
    await refresh();
  };
}

function finding({ boxes, uncertain }) {
  if (boxes) return `${boxes.length || "No"} ${boxes.length === 1 ? "object" : "objects"} found.`;
  return uncertain ? "The answer is uncertain: its confidence is under the threshold." : "";
}

function answerBars({ boxes, counts, top, shares }) {
  if (!boxes) return top.map(({ label, confidence }) => [label, shares?.[label] ?? confidence]);
  return Object.entries(counts).sort((a, b) => b[1] - a[1])
    .map(([label, count]) => [label, count / boxes.length, count]);
}

async function tryFrame(file) {
  if (!file) return;
  const answer = await call("POST", "predict", { stream, adapt: false, top_k: 3 }, file);
  const { views } = await call("POST", "views", { stream }, file);
  const { roi } = await call("GET", "settings", { stream });
  const [prediction] = answer.predictions;
  const { boxes, mask } = prediction;
  $("photo").replaceChildren(...(boxes ? [await photoWithBoxes(file, boxes, roi)] : []));
  $("finding").textContent = finding(prediction);
  $("finding").classList.toggle("uncertain", prediction.uncertain === true);
  const pictures = views.map((png, view) => [png, view ? `masked view ${view}` : "unmasked"]);
  if (mask) pictures.splice(1, 0, [mask, "its answer"]);
  $("views").replaceChildren(...pictures.map(([png, caption]) => element("figure", {},
    element("img", { src: `data:image/png;base64,${png}`, alt: caption }),
    element("figcaption", {}, caption))));
  showList("guesses", answerBars(prediction), bar);
}

for (const button of $("families").children) {
  const family = button.textContent;
  button.onclick = action(`Masking with ${family}.`, () => call("PUT", "family", { stream }, { family }));
}
$("baseline").onclick = action("The recent period is now normal.", () => call("POST", "baseline", { stream }));
$("snapshot").onclick = action("Snapshot saved.", () => call("POST", "snapshots", { stream }));
$("reset").onclick = action("Back at the source weights.", () => call("POST", "reset", { stream }),
  () => `Forget all that ${stream} has learned?`);
$("more").onclick = action("", () => pages++);
$("login").onsubmit = action("", () => useKey($("key").value));
$("file").onchange = action("", (event) => tryFrame(event.target.files[0]));
document.ondrop = action("", (event) => tryFrame(event.dataTransfer.files[0]));
document.ondragover = (event) => event.preventDefault();
window.onhashchange = action("", () => {
  stream = location.hash.slice(1);
  for (const id of ["photo", "finding", "views"]) $(id).replaceChildren();
  showList("guesses", [], bar);
});

while (true) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
