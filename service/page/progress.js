// How a round of labelling is going: what is left, why this frame, and what the labels have done.

import { shareRow } from "./accuracy.js";
import { $, setText } from "./element.js";
import { counted, inWords, percent } from "./format.js";
import { reviewedModel } from "./reviewed.js";

export const labelledIn = ({ passed }) => passed.filter(({ label }) => label !== null).length;

export function clearProgress() {
  for (const id of ["progress", "why", "estimate", "estimate-basis", "lesson"]) $(id).replaceChildren();
}

export function showProgress(round) {
  const { frame, state, isCorrection } = round;
  $("why").className = frame?.suspect ? "suspect" : "hint";
  if (isCorrection) return setText($("why"), frame ? earlierLabel(frame) : "");
  setText($("progress"), tally(round));
  setText($("why"), frame && state.teaching?.on ? purpose(frame) : "");
  if (!state) return;
  showEstimate(state);
  setText($("lesson"), state.teaching?.sentence ?? "");
}

function earlierLabel({ label, suspect, answer }) {
  return `It is labelled “${inWords(label)}”${suspect ? `, but it looks more like “${inWords(answer)}”` : ""}.`;
}

function purpose({ isAskedFor }) {
  return isAskedFor ? "The camera asks about this one, to learn from it." : "This one is drawn at random, to measure the accuracy.";
}

function tally(round) {
  const [{ left, passed, skipped }, labelled] = [round, labelledIn(round)];
  const last = reviewedModel().task === "classification" && passed.at(-1)?.label; // so that a slip is seen, and undone
  const deeds = [
    `${labelled.toLocaleString()} labelled`,
    ...(last ? [`the last as “${last}”`] : []),
    ...(skipped.size ? [`${skipped.size.toLocaleString()} skipped`] : []),
  ];
  const done = `This time: ${deeds.join(", ")}.`;
  if (left === null) return done;
  return `${left ? `${counted(left, "frame")} left` : "No frames are left"}. ${done}`;
}

function showEstimate({ accuracy, review }) {
  const share = accuracy?.served ?? null;
  $("estimate").replaceChildren(...(share === null ? [] : [shareRow("Accuracy", share, accuracy.served_interval)]));
  if (share === null) return setText($("estimate-basis"), review.sentence || whyNoShare(accuracy));
  const frozen = `The original model gets ${percent(accuracy.frozen)}.`;
  setText($("estimate-basis"), `The accuracy is measured on ${counted(accuracy.labelled, "random frame")}, with its 95\u00a0% interval. ${frozen}`);
}

// A segmenter's labels only rank two masks, so it never has one.
function whyNoShare(accuracy) {
  return accuracy && reviewedModel().task !== "segmentation" ? "The accuracy needs more labels of random frames." : "";
}
