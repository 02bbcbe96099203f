// Today's crossings as a bar for each hour and direction.

import { $, element } from "./element.js";
import { timezone } from "./format.js";
import { call } from "./server.js";

const HOUR_SECONDS = 3600;
const HOURS = [...Array(24).keys()];
const LABEL_EVERY = 6;

let drawnFor; // the stream, day and total of the bars on screen

const sum = (rows) => rows.reduce((total, { count }) => total + count, 0);
const inWords = (hour) => new Date(2000, 0, 1, hour).toLocaleTimeString(undefined, { hour: "numeric" });

// `today` are the day's totals. While they stay the same, so do its hours.
export async function showHours(query, today, signal) {
  const wanted = JSON.stringify([query, sum(today)]);
  if (sum(today) && wanted !== drawnFor) {
    const { counts } = await call("GET", "counts", { ...query, every: HOUR_SECONDS, timezone: timezone() }, { signal });
    draw(HOURS.map((hour) => counts.filter(({ start }) => new Date(start).getHours() === hour)));
    drawnFor = wanted;
  }
  $("by-hour").hidden = !sum(today);
}

function draw(rowsByHour) {
  const pairs = rowsByHour.map((rows) => ["in", "out"].map((way) => sum(rows.filter(({ direction }) => direction === way))));
  const most = Math.max(1, ...pairs.flat());
  const said = pairs.map(([into, out], hour) => `${inWords(hour)}: ${into} in, ${out} out`);
  $("hours").ariaLabel = said.filter((_, hour) => pairs[hour].some(Boolean)).join(". ");
  $("hours").replaceChildren(...pairs.map((pair, hour) => {
    const bars = pair.map((count, place) => {
      const bar = element("i", { className: place ? "out" : "in" });
      bar.style.height = count ? `max(2px, ${(100 * count) / most}%)` : 0;
      return bar;
    });
    const label = hour % LABEL_EVERY ? [] : [element("small", {}, inWords(hour))];
    return element("div", { title: said[hour] }, ...bars, ...label);
  }));
}
