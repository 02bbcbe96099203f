// A line chart of values from 0 to 1 over time, with a mark where the stream was reset or replaced.

import { shape } from "./element.js";
import { clock } from "./format.js";

const MARGIN = { left: 36, right: 8, top: 20, bottom: 24 };
const MARKS = { reset: "reset", restore: "restored", model: "new model" };
const MARK_WIDTH = 70; // that its word needs

export function drawChart(svg, moments, fields, { marks, limit, ifEmpty }) {
  const { width, height } = svg.getBoundingClientRect();
  const [left, right] = [MARGIN.left, width - MARGIN.right];
  const times = [...moments, ...marks].map(({ time }) => time);
  const [start, end] = [moments[0]?.time ?? Math.min(...times), Math.max(...times)];
  const x = (time) => right - (right - left) * ((end - time) / (end - start || 1));
  const y = (value) => MARGIN.top + (height - MARGIN.top - MARGIN.bottom) * (1 - value);

  const parts = [0, 0.25, 0.5, 0.75, 1].flatMap((value) => [
    shape("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
    shape("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, value),
  ]);
  if (limit) {
    parts.push(shape("polyline", { class: "limit", points: [left, y(limit), right, y(limit)] }));
  }
  let free = Infinity; // the newest mark has the first claim to room for its word
  for (const { time, kind } of marks.filter((mark) => mark.time >= start).toReversed()) {
    const [at, drawn] = [x(time), shape("g", { class: "mark" })];
    drawn.append(shape("line", { x1: at, x2: at, y1: y(1) - 4, y2: y(0) }), shape("title", {}, `${MARKS[kind]}, ${clock(1000 * time)}`));
    if (at <= free) {
      drawn.append(shape("text", { x: Math.max(at, MARK_WIDTH), y: y(1) - 8, "text-anchor": "end" }, MARKS[kind]));
      free = at - MARK_WIDTH;
    }
    parts.push(drawn);
  }
  const known = moments.filter((moment) => fields.every((field) => moment[field] !== null));
  if (known.length) {
    for (const field of fields) {
      // The last point comes twice, so that a single one shows as a dot.
      const points = [...known, known.at(-1)].map((moment) => [x(moment.time), y(moment[field])]);
      parts.push(shape("polyline", { class: field, points: points.join(" ") }));
    }
    const ends = start < end ? { start, end } : { end };
    for (const [anchor, time] of Object.entries(ends)) {
      parts.push(shape("text", { x: x(time), y: height - 4, "text-anchor": anchor }, clock(1000 * time)));
    }
  } else {
    parts.push(shape("text", { x: (left + right) / 2, y: y(0.6), "text-anchor": "middle" }, ifEmpty));
  }
  svg.replaceChildren(...parts);
}
