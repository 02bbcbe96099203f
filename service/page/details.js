// The figures of a camera's details: how it has adapted, its connection, its charts and its guard.

import { drawChart } from "./chart.js";
import { $, element, setText, showRows } from "./element.js";
import { clock, counted, decimal, percent } from "./format.js";

const DRIFT_ALERT = 0.35; // as in the alert rule
const MOST_EVENTS = 8;
const STATES = { connecting: "Connecting", connected: "Connected", failing: "Failing", ended: "Ended" };

export function showDetails(state) {
  const learner = state.classifier ?? state;
  const texts = {
    "who-answers": state.detail,
    frames: state.frames.toLocaleString(),
    drift: decimal(state.drift),
    step: learner.step.toLocaleString(),
    agreement: percent(learner.agreement),
    distance: percent(learner.distance, 1),
    deleting: state.camera
      ? "To delete this camera, first take it out of the file of cameras."
      : "Delete this camera with its counts, labels and settings. Its snapshots stay.",
  };
  for (const [id, text] of Object.entries(texts)) setText($(id), text);
  $("delete-stream").hidden = Boolean(state.camera);
  showConnection(state.camera);
  showRows($("events"), learner.guard.events.toReversed().slice(0, MOST_EVENTS), {
    key: JSON.stringify,
    create: ({ frame, reason }) =>
      element("li", {}, element("small", {}, `frame ${frame.toLocaleString()}`), element("span", {}, reason)),
  });
}

function showConnection(camera) {
  $("source").hidden = !camera;
  if (!camera) return;
  const facts = {
    Address: camera.source,
    State: `${STATES[camera.state]} since ${clock(camera.since)}`,
    Rate: `${decimal(camera.fps)} frames a second`,
    Read: `${counted(camera.frames, "frame")}, ${camera.dropped.toLocaleString()} dropped`,
    ...(camera.error && { "Last error": camera.error }),
  };
  showRows($("source-facts"), Object.entries(facts), {
    key: ([name]) => name,
    create: ([name]) => element("div", {}, element("dt", {}, name), element("dd")),
    update: (row, [, text]) => setText(row.lastChild, text),
  });
}

export function showCharts({ history, marks }, state) {
  const ifEmpty = whyNoHistory(state);
  drawChart($("confidence-chart"), history, ["frozen_confidence", "adapted_confidence"], { marks, ifEmpty });
  drawChart($("drift-chart"), history, ["drift"], {
    marks,
    limit: DRIFT_ALERT,
    ifEmpty: history.length ? "There is no baseline yet." : ifEmpty,
  });
}

function whyNoHistory({ frames, settings }) {
  if (settings.budget === 0) return "At a budget of 0, nothing is compared.";
  return frames ? "No frames have been compared yet." : "Waiting for frames.";
}
