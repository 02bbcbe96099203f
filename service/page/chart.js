// A line chart of values from 0 to 1 over time.

const MARGIN = { left: 36, right: 8, top: 8, bottom: 24 };

function shape(name, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return element;
}

export function drawChart(svg, moments, fields, limit) {
  const { width, height } = svg.getBoundingClientRect();
  const [left, right] = [MARGIN.left, width - MARGIN.right];
  const [start, end] = [moments[0]?.time, moments.at(-1)?.time];
  const x = (time) => left + (right - left) * ((time - start) / (end - start || 1));
  const y = (value) => MARGIN.top + (height - MARGIN.top - MARGIN.bottom) * (1 - value);

  const parts = [0, 0.25, 0.5, 0.75, 1].flatMap((value) => [
    shape("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
    shape("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, value),
  ]);
  if (limit) {
    parts.push(shape("polyline", { class: "limit", points: [left, y(limit), right, y(limit)] }));
  }
  if (moments.length > 1) {
    for (const field of fields) {
      const known = moments.filter((moment) => moment[field] !== null);
      const points = known.map((moment) => [x(moment.time), y(moment[field])]).join(" ");
      parts.push(shape("polyline", { class: field, points }));
    }
    for (const [time, anchor] of [[start, "start"], [end, "end"]]) {
      const clock = new Date(1000 * time).toLocaleTimeString();
      parts.push(shape("text", { x: x(time), y: height - 4, "text-anchor": anchor }, clock));
    }
  } else {
    const middle = { x: (left + right) / 2, y: y(0.6), "text-anchor": "middle" };
    parts.push(shape("text", middle, "waiting for frames"));
  }
  svg.replaceChildren(...parts);
}
