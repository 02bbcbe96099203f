// A detector's boxes, with labels that never cover each other.

import { element } from "./element.js";
import { duration, percent } from "./format.js";

const GOLDEN_ANGLE = 137.5; // so that neighbouring classes or tracks get far-apart hues
const MOST_COVER = 0.06; // of the picture, by labels, so that a crowd can still be seen and counted

export const boxColour = (index) => `hsl(${index * GOLDEN_ANGLE} 90% 70%)`;

export function rectangle(className, [left, top, right, bottom]) {
  const drawn = element("div", { className });
  drawn.style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
  return drawn;
}

export function drawBoxes(frame, boxes, size) {
  const needNoNames = boxes.every(({ label, detected_as: detectedAs }) => label === boxes[0].label && !detectedAs);
  const marks = boxes.map(({ label, index, confidence, box, track, stayed_seconds: stays }) => {
    const found = `${label} ${percent(confidence)}`;
    const text = track == null ? found : `#${track}${needNoNames ? "" : ` ${label}`}`;
    const outline = rectangle("box", box.map((edge, side) => edge / size[side % 2]));
    const tag = element("span", { className: "tag" }, text);
    outline.title = track == null ? found : [`#${track} ${found}`, ...staysOf(stays)].join("\n");
    for (const part of [outline, tag]) part.style.setProperty("--ink", boxColour(track ?? index));
    return { outline, tag };
  });
  frame.append(...marks.map(({ outline }) => outline).reverse(), ...marks.map(({ tag }) => tag));
  new ResizeObserver(() => placeTags(frame, marks)).observe(frame);
}

const staysOf = (stays) =>
  Object.entries(stays ?? {}).map(([zone, seconds]) => `in ${zone} for ${duration(seconds)}`);

// The most confident box chooses first. A label with no room is left to its box's tooltip.
function placeTags(frame, marks) {
  const options = marks.map(({ outline, tag }) => corners(frame, outline, tag));
  const taken = [];
  let room = MOST_COVER * frame.offsetWidth * frame.offsetHeight;
  marks.forEach(({ tag }, place) => {
    const free = room > 0 && options[place].find((corner) => !taken.some((other) => overlap(corner, other)));
    tag.style.visibility = free ? "visible" : "hidden";
    if (!free) return;
    tag.style.translate = `${free.x}px ${free.y}px`;
    taken.push(free);
    room -= free.width * free.height;
  });
}

function corners(frame, outline, tag) {
  const [whole, box, { width, height }] = [frame, outline, tag].map((part) => part.getBoundingClientRect());
  const lefts = [box.left, box.right - width].map((x) => Math.max(0, Math.min(x - whole.left, whole.width - width)));
  const tops = [box.top - height, box.top, box.bottom, box.bottom - height]
    .map((y) => y - whole.top)
    .filter((y) => y >= 0 && y + height <= whole.height);
  return lefts.flatMap((x) => tops.map((y) => ({ x, y, width, height })));
}

const overlap = (a, b) => a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
