// Follows the shown stream, and shows its status, figures and charts.

import { showAccuracy } from "./accuracy.js";
import { showAge } from "./age.js";
import { showBadge } from "./badge.js";
import { largest, showBars } from "./bars.js";
import { drawChart } from "./chart.js";
import { showFamily } from "./controls.js";
import { $, element, setText, showRows } from "./element.js";
import { clock, decimal, percent } from "./format.js";
import { showPlaces } from "./place-list.js";
import { Poll } from "./poll.js";
import { showReviewSetting } from "./review.js";
import { call } from "./server.js";
import { shown } from "./shown.js";
import { showTeaching } from "./teaching.js";
import { showFrame } from "./viewer.js";

const DRIFT_ALERT = 0.35; // as in the alert rule
const MOST_SHARES = 5;

const poll = new Poll({
  everyMs: 1500,
  areas: [...document.querySelectorAll(".of-state")],
  work: showStream,
});

export function changeStream() {
  setText($("stream"), shown.stream);
  showNothing("Waiting for the server…");
  poll.refresh();
}

async function showStream(signal) {
  const { stream } = shown;
  try {
    const state = await call("GET", "state", { stream }, { signal });
    const { history } = await call("GET", "history", { stream }, { signal });
    showState(state);
    showCharts(history, state);
    await showFrame(state, signal);
  } catch (error) {
    if (error.status === 404) showNothing("There is no such stream. It appears here with its first frame.");
    else if (error.status === 422) showNothing("No stream can have this name. Choose one from the list.");
    else throw error;
  }
}

// Without a state there are no controls either, so none can act on a stream that isn't on screen.
function showNothing(reason) {
  shown.state = null;
  $("detail").classList.add("absent");
  $("summary").classList.remove("trouble");
  showBadge($("verdict"), { status: "" });
  setText($("explanation"), reason);
}

function showState(state) {
  shown.state = state;
  $("detail").classList.remove("absent");
  $("summary").classList.toggle("trouble", state.trouble);
  showBadge($("verdict"), state);
  showAge($("last-frame-age"), state.last_frame);
  const texts = {
    explanation: state.sentence,
    "last-frame": state.last_frame ? `Last frame: ${clock(state.last_frame)},` : "No frame yet",
    "review-problem": state.review.sentence,
    step: state.step.toLocaleString(),
    frames: state.frames.toLocaleString(),
    drift: decimal(state.drift),
    agreement: percent(state.agreement),
    distance: percent(state.distance, 1),
  };
  for (const [id, text] of Object.entries(texts)) setText($(id), text);

  showBars($("shares"), largest((state.classifier ?? state).class_shares, MOST_SHARES).map(([label, share]) => ({ label, share })));
  showRows($("events"), state.guard.events.toReversed(), {
    key: JSON.stringify,
    create: ({ frame, reason }) =>
      element("li", {}, element("small", {}, `frame ${frame.toLocaleString()}`), element("span", {}, reason)),
  });
  showFamily(state.settings.family);
  showReviewSetting(state.settings.review_frames);
  showPlaces(state.settings);
  showAccuracy(state.accuracy);
  showTeaching(state);
}

function showCharts(history, state) {
  const ifEmpty = whyNoHistory(state);
  drawChart($("confidence-chart"), history, ["frozen_confidence", "adapted_confidence"], { ifEmpty });
  drawChart($("drift-chart"), history, ["drift"], {
    limit: DRIFT_ALERT,
    ifEmpty: history.length ? "There is no baseline yet." : ifEmpty,
  });
}

function whyNoHistory({ frames, settings }) {
  if (settings.budget === 0) return "At a budget of 0, the two models aren't compared.";
  return frames ? "No frames have been compared yet." : "Waiting for frames.";
}
