// Keeping frames for review: how many are kept, how many wait for a label, and their export.

import { action } from "./actions.js";
import { $, saveFile, setText } from "./element.js";
import { counted } from "./format.js";
import { openGallery } from "./gallery.js";
import { noteUnlabelled, startLabelling } from "./labelling.js";
import { Poll, refreshPolls } from "./poll.js";
import { reviewedModel } from "./reviewed.js";
import { call, fetchFile } from "./server.js";
import { shown } from "./shown.js";

const USUAL_FRAMES = 100;

let keptFrames = null; // the setting, as it was last shown

new Poll({ everyMs: 3000, areas: [$("queue"), $("kept")], when: () => Boolean(shown.state), work: showQueue });

export function changeStream() {
  keptFrames = null;
  $("gallery").close();
  $("labelling").close();
  showCounts("Waiting for the server…");
}

// The field is written only when the setting changes, since the operator may be typing in it.
export function showReviewSetting(frames) {
  if (frames === keptFrames) return;
  keptFrames = frames;
  $("review-frames").value = frames || USUAL_FRAMES;
  setText($("keep"), frames ? "Change" : "Turn on");
  $("review-off").hidden = !frames;
  $("review-is-off").hidden = $("review-on").hidden = frames > 0;
}

async function showQueue(signal) {
  try {
    const { total, labelled, limited } = await call("GET", "review", { stream: shown.stream, limit: 1 }, { signal });
    const text = total ? `${counted(total, "frame")} kept, ${labelled.toLocaleString()} labelled.` : "No frames are kept.";
    showCounts(limited ? `${text} The server has no room for more.` : text, total, labelled);
    noteUnlabelled(total - labelled);
  } catch (error) {
    if (!error.status) throw error;
    showCounts(`The kept frames can't be listed: ${error.message}.`);
  }
}

function showCounts(text, total = 0, labelled = 0) {
  setText($("kept"), text);
  setText($("queue"), total || keptFrames ? text : "");
  $("label").hidden = labelled === total;
  $("browse").hidden = !labelled;
  $("export").hidden = !labelled || !["classification", "multi-label"].includes(reviewedModel().task);
  $("export-coco").hidden = !total || reviewedModel().task !== "detection";
  $("forget").hidden = !total;
}

function whatGoes(stream, frames) {
  if (frames >= keptFrames) return "";
  if (!frames) return `Turn review off for ${stream}? Its unlabelled frames are deleted.`;
  return `Keep only ${counted(frames, "frame")} of ${stream}? Unlabelled frames beyond that are deleted. Labelled ones stay.`;
}

function keepFrames(wanted) {
  return action({
    question: (stream) => whatGoes(stream, wanted()),
    perform: (stream) => call("PATCH", "settings", { stream }, { json: { review_frames: wanted() } }),
    done: (stream) => (wanted() ? `${stream} keeps up to ${counted(wanted(), "frame")}.` : `Review is off for ${stream}.`),
  });
}

async function download(stream) {
  saveFile(await fetchFile("review/export", { stream }), `${stream}.zip`);
}

$("review-setting").onsubmit = keepFrames(() => $("review-frames").valueAsNumber);
$("review-on").onclick = keepFrames(() => USUAL_FRAMES);
$("review-off").onclick = keepFrames(() => 0);
$("label").onclick = () => startLabelling(shown.stream);
$("browse").onclick = openGallery;
$("labelling").onclose = refreshPolls;
$("export").onclick = action({ perform: download, done: (stream) => `The labelled frames are in ${stream}.zip.` });
$("export-coco").onclick = action({
  perform: download,
  done: (stream) => `The frames and their boxes are in ${stream}.zip, for CVAT or Label Studio to correct.`,
});
$("forget").onclick = action({
  question: (stream) => `Delete every frame that ${stream} has kept, and their labels, for good?`,
  perform: (stream) => call("DELETE", "review", { stream }),
  done: (stream) => `The kept frames of ${stream} are deleted.`,
});
