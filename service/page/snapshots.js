// Taking, restoring and deleting snapshots.

import { action } from "./actions.js";
import { $, element, setText, showRows } from "./element.js";
import { clock } from "./format.js";
import { NOUNS } from "./places.js";
import { Poll } from "./poll.js";
import { call } from "./server.js";
import { shown, shows } from "./shown.js";

const poll = new Poll({ everyMs: 6000, areas: [$("snapshots")], when: () => shows("details"), work: showSnapshots });

export function changeStream() {
  show([], "Waiting for the server…");
  $("note").value = "";
}

// Which of them fit depends on the model.
export const changeModel = () => poll.refresh();

async function showSnapshots(signal) {
  const query = $("all-snapshots").checked ? {} : { stream: shown.stream };
  try {
    const { snapshots } = await call("GET", "snapshots", query, { signal });
    show(snapshots.toReversed(), "None yet. A snapshot saves all that the camera has learned, so that you can go back to it.");
  } catch (error) {
    if (!error.status) throw error;
    show([], `They can't be listed: ${error.message}.`);
  }
}

function show(snapshots, ifEmpty) {
  showRows($("snapshot-rows"), snapshots, { key: ({ id }) => `${id} ${shown.model.fingerprint}`, create: createRow });
  setText($("no-snapshots"), snapshots.length ? "" : ifEmpty);
}

function createRow(snapshot) {
  const owner = snapshot.stream === shown.stream ? "" : ` of ${snapshot.stream}`;
  const [time, step] = [clock(snapshot.created), `step ${snapshot.step.toLocaleString()}`];
  const name = snapshot.note ? `the snapshot “${snapshot.note}”${owner}` : `the snapshot${owner} from ${time}`;
  const flaw = whyUnusable(snapshot);
  const restoring = flaw ? [element("em", {}, flaw)] : [
    element("button", { onclick: restoreAll(snapshot, name) }, "Restore"),
    element("button", { onclick: restoreWeights(snapshot, name) }, "Weights only"),
  ];
  return element("li", {},
    element("span", {}, snapshot.note || time, element("small", {}, `${snapshot.note ? `${time}, ` : ""}${step}${owner}`)),
    element("div", { className: "controls" }, ...restoring,
      element("button", { className: "danger", onclick: remove(snapshot, name) }, "Delete")));
}

function whyUnusable({ model, settings }) {
  if (!settings) return "damaged";
  return model === shown.model.fingerprint ? "" : "of another model";
}

function restoreAll({ id, settings }, name) {
  let changes;
  return action({
    question: (stream) => {
      changes = settingChanges(shown.state.settings, settings);
      return `Replace all that ${stream} has learned with ${name}? ${changes}`;
    },
    perform: (stream) => call("POST", "restore", { stream, snapshot: id }),
    done: (stream) => `${stream} is back at ${name}. ${changes}`,
  });
}

function settingChanges(now, then) {
  const changes = Object.keys(then)
    .filter((name) => JSON.stringify(now[name]) !== JSON.stringify(then[name]))
    .map((name) => settingChange(name, now[name], then[name]));
  const loss = then.review_frames < now.review_frames ? " Unlabelled frames beyond the new number are deleted." : "";
  return changes.length ? `This changes ${changes.join("; ")}.${loss}` : "Its settings stay the same.";
}

// The points of lines and areas would say nothing to a reader.
function settingChange(name, from, to) {
  if (name in NOUNS) return `its ${NOUNS[name]}s`;
  const [before, after] = [from, to].map((value) => String(value ?? "") || "none");
  return `${name} from ${before} to ${after}`;
}

function restoreWeights({ id }, name) {
  return action({
    question: (stream) => `Replace the weights of ${stream} with those of ${name}? Its settings and baseline stay.`,
    perform: (stream) => call("POST", "restore", { stream, snapshot: id, only: "weights" }),
    done: (stream) => `${stream} has the weights of ${name}.`,
  });
}

function remove({ id }, name) {
  return action({
    question: () => `Delete ${name} for good?`,
    perform: () => call("DELETE", `snapshots/${encodeURIComponent(id)}`),
    done: () => `You have deleted ${name}.`,
  });
}

async function take(stream) {
  const note = $("note").value.trim();
  const reply = await call("POST", "snapshots", { stream, ...(note && { note }) });
  if ($("note").value.trim() === note) $("note").value = "";
  return reply;
}

// Enter in the note clicks the button too, and a click tells a double one.
$("take-snapshot").onclick = action({
  perform: take,
  done: (stream) => `A snapshot of ${stream} is saved.`,
});
$("all-snapshots").onchange = () => poll.refresh();
