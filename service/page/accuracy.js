// The accuracy that the operator's labels have measured, with its intervals.

import { $, element, setText } from "./element.js";
import { clock, counted, percent } from "./format.js";
import { reviewedModel } from "./reviewed.js";

const VERDICTS = {
  served: "This camera's answers are better than those of the original model.",
  frozen: "The original model does better than this camera's answers.",
  undecided: "The labels don't yet show whether this camera's answers beat the original model.",
};

function points(share) {
  const rounded = Math.round(100 * share);
  return `${["−", "", "+"][Math.sign(rounded) + 1]}${Math.abs(rounded)}`;
}

export function showAccuracy(accuracy) {
  $("accuracy").hidden = !accuracy;
  if (!accuracy) return;
  const { served, frozen, difference } = accuracy;
  setText($("better"), VERDICTS[accuracy.better]);
  $("better").className = `${accuracy.better}-wins`;
  $("estimates").replaceChildren(
    ...(served === null ? [] : [shareRow("Right answers", served, accuracy.served_interval)]),
    ...(frozen === null ? [] : [shareRow("Original model", frozen, accuracy.frozen_interval)]),
    differenceRow(difference, accuracy.difference_interval),
  );
  setText($("basis"), basis(accuracy));
}

export function shareRow(name, share, [low, high]) {
  const range = `${Math.round(100 * low)} to ${percent(high)}`;
  return row(name, percent(share), range, track(low, share, high));
}

function differenceRow(difference, [low, high]) {
  const centred = track(...[low, difference, high].map((share) => (1 + share) / 2));
  centred.classList.add("centred");
  return row("Difference", `${points(difference)} points`, `${points(low)} to ${points(high)}`, centred);
}

function row(name, figure, range, drawn) {
  const text = element("span", {}, element("b", {}, figure), " ", element("small", {}, `(${range})`));
  return element("li", {}, element("span", {}, `${name} `), text, drawn);
}

function track(low, middle, high) {
  const drawn = element("div", { className: "track" });
  for (const [name, share] of Object.entries({ low, middle, high })) {
    drawn.style.setProperty(`--${name}`, `${100 * share}%`);
  }
  return drawn;
}

function basis(accuracy) {
  const { labelled, since, until, served_count_error: served, frozen_count_error: frozen } = accuracy;
  const period = `${clock(since)} to ${clock(until)}`;
  const sentences = [`From ${counted(labelled, "labelled frame")}, ${period}, with 95\u00a0% intervals.`];
  if (served !== null) {
    sentences.push("A frame is right if all its counts are.");
    sentences.push(`The counts are off by ${served.toFixed(1)} a frame, and by ${frozen.toFixed(1)} with the original model.`);
  }
  if (reviewedModel().task === "multi-label") sentences.push("A frame is right if all its tags are.");
  if (reviewedModel().task === "segmentation") {
    sentences.push("The difference is how much more often this camera's mask was the better one.");
  } else if (accuracy.served === null) {
    sentences.push("Accuracies need labels both where the two agree and where they differ.");
  }
  return sentences.join(" ");
}
