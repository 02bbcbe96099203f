// Follows the shown stream, and hands its state to the parts of its two views.

import { showAccuracy } from "./accuracy.js";
import { showAge } from "./age.js";
import { showBadge, toneOf } from "./badge.js";
import { largest, showBars } from "./bars.js";
import { showCharts, showDetails } from "./details.js";
import { $, setText } from "./element.js";
import { showFamily, showMaskedViews } from "./masking.js";
import { modelOf, showModels } from "./model.js";
import { showPlaces } from "./place-list.js";
import { Poll, syncPolls } from "./poll.js";
import { showReviewSetting } from "./review.js";
import { call } from "./server.js";
import { shown } from "./shown.js";
import { changeModel } from "./snapshots.js";
import { showTeaching } from "./teaching.js";
import { showFrame } from "./viewer.js";

const MOST_SHARES = 5;

const poll = new Poll({
  everyMs: 1000,
  areas: [...document.querySelectorAll(".of-state")],
  when: () => shown.stream !== null,
  work: showStream,
});

export function changeStream() {
  setText($("stream"), shown.stream ?? "");
  showNothing("Waiting for the server…");
}

export const changeView = () => poll.refresh();

async function showStream(signal) {
  const { stream, view } = shown;
  try {
    const state = await call("GET", "state", { stream }, { signal });
    const model = await modelOf(state, signal);
    signal.throwIfAborted();
    showState(state, model);
    if (view === "details") showCharts(await call("GET", "history", { stream }, { signal }), state);
    await showFrame(state, signal);
    if (view === "details") await showMaskedViews(signal);
  } catch (error) {
    if (error.status === 404) showNothing("There is no such camera. It appears here with its first frame.");
    else if (error.status === 422) showNothing("No camera can have this name. Choose one from all cameras.");
    else throw error;
  }
}

// Without a state there are no controls either, so none can act on a stream that isn't on screen.
function showNothing(reason) {
  shown.state = shown.model = null;
  $("camera").classList.add("absent");
  showStatus({ headline: "", sentence: reason });
  syncPolls();
}

function showStatus(state) {
  showBadge($("verdict"), state);
  setText($("explanation"), state.sentence);
  $("advice").dataset.tone = toneOf(state);
  $("accept-view").hidden = !["degraded", "drifting"].includes(state.status);
  $("start-over").hidden = state.status !== "collapsed";
}

function showState(state, model) {
  const isNewModel = model.fingerprint !== shown.model?.fingerprint;
  Object.assign(shown, { state, model });
  if (isNewModel) changeModel();
  const traits = {
    absent: false,
    silent: ["silent", "stopped"].includes(state.status),
    detects: model.task === "detection",
    learns: model.learns || Boolean(model.classifier?.learns),
  };
  for (const [name, holds] of Object.entries(traits)) $("camera").classList.toggle(name, holds);
  showStatus(state);
  setText($("last-frame"), state.last_frame ? "Last frame" : "No frame yet");
  showAge($("last-frame-age"), state.last_frame);
  setText($("review-problem"), state.review.sentence);
  showBars($("shares"), largest((state.classifier ?? state).class_shares, MOST_SHARES).map(([label, share]) => ({ label, share })));
  $("recent").hidden = traits.detects && !state.classifier;
  showFamily(state.settings.family);
  showReviewSetting(state.settings.review_frames);
  showPlaces(state.settings);
  showAccuracy(state.accuracy);
  showTeaching(state);
  showModels();
  showDetails(state);
  syncPolls();
}
