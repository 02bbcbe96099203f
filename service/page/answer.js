// A prediction of any task, in a few words and as bars in its boxes' or mask's colours.

import { largest } from "./bars.js";
import { boxColour } from "./boxes.js";
import { counted } from "./format.js";
import { maskColours } from "./mask.js";
import { shown } from "./shown.js";

const MOST_CLASSES = 8; // of a mask

export function finding({ boxes, tags, mask, label, uncertain }) {
  if (boxes && uncertain) return "The frame shows nothing, so the answer is uncertain.";
  if (boxes) return boxes.length ? counted(boxes.length, "object") : "Nothing";
  if (tags) return tags.join("; ") || "No tag";
  if (uncertain) return "It is uncertain: the frame shows nothing, or its confidence is under the threshold.";
  return mask ? `Mostly ${label}` : label;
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
