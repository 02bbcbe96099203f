// Taking, restoring and deleting snapshots.

import { action } from "./actions.js";
import { $, element, setText, showRows } from "./element.js";
import { clock } from "./format.js";
import { NOUNS } from "./places.js";
import { Poll } from "./poll.js";
import { call } from "./server.js";
import { shown } from "./shown.js";

const poll = new Poll({ everyMs: 6000, areas: [$("snapshots")], work: showSnapshots });

export function changeStream() {
  show([], "Waiting for the server…");
  poll.refresh();
}

async function showSnapshots(signal) {
  const query = $("all-snapshots").checked ? {} : { stream: shown.stream };
  try {
    const { snapshots } = await call("GET", "snapshots", query, { signal });
    show(snapshots.toReversed(), "None.");
  } catch (error) {
    if (!error.status) throw error;
    show([], `They can't be listed: ${error.message}.`);
  }
}

function show(snapshots, ifEmpty) {
  showRows($("snapshot-rows"), snapshots, { key: ({ id }) => id, create: createRow });
  setText($("no-snapshots"), snapshots.length ? "" : ifEmpty);
}

function createRow(snapshot) {
  const owner = snapshot.stream === shown.stream ? "" : ` of ${snapshot.stream}`;
  const name = `step ${snapshot.step.toLocaleString()}${owner}`;
  const flaw = whyUnusable(snapshot);
  const restoring = flaw ? [element("em", {}, flaw)] : [
    element("button", { onclick: restoreAll(snapshot, name) }, "Restore"),
    element("button", { onclick: restoreWeights(snapshot, name) }, "Weights only"),
  ];
  return element("li", {},
    element("span", {}, `${name} `, element("small", {}, clock(snapshot.created))),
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
    done: (stream) => `${stream} is at ${name}. ${changes}`,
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
    question: () => `Delete the snapshot of ${name} for good?`,
    perform: () => call("DELETE", `snapshots/${encodeURIComponent(id)}`),
    done: () => `The snapshot of ${name} is deleted.`,
  });
}

$("snapshot").onclick = action({
  perform: (stream) => call("POST", "snapshots", { stream }),
  done: (stream) => `A snapshot of ${stream} is saved.`,
});
$("all-snapshots").onchange = () => poll.refresh();
