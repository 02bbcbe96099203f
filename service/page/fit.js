// Makes tiles as large as they can be with all in view. More than fit at the least width scroll.

import { $ } from "./element.js";

const LEAST_WIDTH = 280;
const ASPECT = 16 / 9;
const CAPTION_HEIGHT = 66;

const grid = $("tiles");

let count = 0;

export let tileWidth = LEAST_WIDTH;

export function fitTiles(cameras) {
  if (cameras === count) return;
  count = cameras;
  fit();
}

function fit() {
  const { width, top } = grid.getBoundingClientRect();
  if (!width) return;
  const gap = parseFloat(getComputedStyle(grid).columnGap);
  const height = innerHeight - (top + scrollY) - gap;
  const share = (length, parts) => (length + gap) / parts - gap;
  const most = Math.max(1, Math.floor((width + gap) / (LEAST_WIDTH + gap)));

  let best = { columns: most, width: 0 };
  for (let columns = 1; columns <= most; columns++) {
    const tallest = share(height, Math.ceil(Math.max(1, count) / columns)) - CAPTION_HEIGHT;
    const fitted = Math.min(share(width, columns), ASPECT * tallest);
    if (fitted > best.width) best = { columns, width: fitted };
  }
  if (best.width < LEAST_WIDTH || most === 1) best = { columns: most, width: share(width, most) };
  tileWidth = Math.floor(best.width);
  grid.style.setProperty("--columns", best.columns);
  grid.style.setProperty("--width", `${tileWidth}px`);
}

// The heading's row changes its size with the window's width, and when the grid comes back into view.
const watcher = new ResizeObserver(() => requestAnimationFrame(fit));
for (const above of [$("overview"), document.querySelector("header")]) watcher.observe(above);
addEventListener("resize", fit);
