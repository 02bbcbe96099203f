// A prediction of any task, as a sentence and as bars in its boxes' or mask's colours.

import { largest } from "./bars.js";
import { boxColour } from "./boxes.js";
import { counted } from "./format.js";
import { maskColours } from "./mask.js";
import { shown } from "./shown.js";

const MOST_CLASSES = 8; // of a mask

export function finding({ boxes, tags, uncertain }, servedBy) {
  const model = `The ${shown.model.learns && servedBy === "adapted" ? "adapted" : "frozen"} model`;
  if (boxes && uncertain) return "The frame shows nothing, so the answer is uncertain.";
  if (boxes) return `${model} found ${boxes.length ? counted(boxes.length, "object") : "nothing"}.`;
  if (tags) return tags.length ? `${model} tagged it: ${tags.join("; ")}.` : `${model} gave it no tag.`;
  return uncertain ? `${model} is uncertain: the frame shows nothing, or its confidence is under the threshold.` : `${model} answered:`;
}

export function answerBars({ boxes, counts, mask, shares, top }) {
  if (boxes) {
    const areTracked = boxes.some(({ track }) => track != null); // so their colours aren't classes
    return largest(counts).map(([label, count]) => {
      const colour = areTracked ? "" : boxColour(boxes.find((box) => box.label === label).index);
      return { label, share: count / boxes.length, text: count, colour };
    });
  }
  if (mask) {
    const colourOf = maskColours(mask);
    return largest(shares, MOST_CLASSES)
      .map(([label, share]) => ({ label, share, colour: colourOf(shown.model.labels.indexOf(label)) }));
  }
  return top.map(({ label, confidence }) => ({ label, share: confidence }));
}
