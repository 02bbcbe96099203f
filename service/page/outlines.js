// Places and trails as layers over a picture. Points are shares of it.

import { element, shape } from "./element.js";

const WAYS = ["to the right", "downward", "to the left", "upward"];

export function layer(...shapes) {
  const svg = shape("svg", { class: "layer", viewBox: "0 0 1 1", preserveAspectRatio: "none" });
  svg.append(...shapes);
  return svg;
}

// Marks are HTML, so that they keep their size and shape in a picture of any size.
export function mark(className, [x, y], ...children) {
  const made = element("span", { className }, ...children);
  made.style.setProperty("--x", x);
  made.style.setProperty("--y", y);
  return made;
}

export function outline({ setting, name, points }, aspect) {
  const isLine = setting === "lines";
  const shapes = ["halo", "edge"].map((part) =>
    shape(isLine ? "polyline" : "polygon", { class: part, points: points.join(" ") }));
  const drawn = element("div", { className: `place ${setting}` }, layer(...shapes));
  if (isLine && points.length === 2) drawn.append(arrow(points, aspect));
  if (name) drawn.append(mark("name", points.toSorted((a, b) => a[1] - b[1])[0], name));
  return drawn;
}

export const wayIn = (points, aspect) => WAYS.at(Math.round(4 * turnIn(points, aspect)));

// Clockwise from rightward. `in` is to the right of someone who walks along the line.
const turnIn = ([[x0, y0], [x1, y1]], aspect) =>
  Math.atan2((x1 - x0) * aspect, y0 - y1) / (2 * Math.PI);

function arrow(points, aspect) {
  const middle = [0, 1].map((axis) => (points[0][axis] + points[1][axis]) / 2);
  const drawn = mark("arrow", middle, element("b", {}, "in"));
  drawn.style.setProperty("--turn", `${turnIn(points, aspect)}turn`);
  return drawn;
}
