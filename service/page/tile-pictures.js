// Fetches the pictures of the tiles that are in view and have a new frame, a few at a time.

import { tileWidth } from "./fit.js";
import { placesOf } from "./places.js";
import { call } from "./server.js";
import { shown } from "./shown.js";
import { drawThumbnail } from "./thumbnail.js";

const AT_ONCE = 3; // of a browser's six connections
const TURN_MS = 200; // at least, since each picture costs the server a decoding
const PLACES_MS = 60_000;
const LONGEST_SIDE = 1280;

// By tile: `camera` is its row of the list, and `drawn` the `last_frame` that it last asked for.
const feeds = new Map();
let running = 0;

const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (feeds.has(target)) feeds.get(target).isInView = isIntersecting;
  }
  refreshPictures();
});

export function followCamera(tile, camera) {
  if (!feeds.has(tile)) {
    feeds.set(tile, { tile, askedAt: 0 });
    watcher.observe(tile);
  }
  feeds.get(tile).camera = camera;
}

export function refreshPictures() {
  for (const tile of feeds.keys()) {
    if (tile.isConnected) continue;
    feeds.delete(tile);
    watcher.unobserve(tile);
  }
  while (running < AT_ONCE && longestWaiting()) takeTurn(longestWaiting());
}

function longestWaiting() {
  if (document.hidden || shown.view !== "grid") return undefined;
  const isDue = ({ isInView, isBusy, camera, drawn }) => isInView && !isBusy && camera.last_frame && camera.last_frame !== drawn;
  return [...feeds.values()].filter(isDue).sort((a, b) => a.askedAt - b.askedAt)[0];
}

async function takeTurn(feed) {
  const turn = new Promise((resolve) => setTimeout(resolve, feed.askedAt ? TURN_MS : 0));
  running++;
  Object.assign(feed, { isBusy: true, askedAt: Date.now(), drawn: feed.camera.last_frame });
  try {
    await showPicture(feed);
  } catch ({ status }) {
    if (status !== 404) feed.drawn = null; // the last picture stays, and a 404 holds until the next frame
  }
  await turn;
  running--;
  feed.isBusy = false;
  refreshPictures();
}

async function showPicture(feed) {
  const { tile, camera: { stream } } = feed;
  const side = Math.min(LONGEST_SIDE, Math.round(tileWidth * Math.min(devicePixelRatio, 2)));
  const frame = await call("GET", "frame", { stream, side, equalised: false });
  await drawThumbnail(tile.querySelector("canvas"), frame, await placesIn(feed), side);
  tile.classList.add("pictured");
}

// The list has only their names.
async function placesIn(feed) {
  const { stream, places: names } = feed.camera;
  if (!names?.length) return [];
  if (feed.known?.names !== String(names) || Date.now() > feed.known.until) {
    const places = placesOf(await call("GET", "settings", { stream }));
    feed.known = { places, names: String(names), until: Date.now() + PLACES_MS };
  }
  return feed.known.places;
}
