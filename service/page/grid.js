// The grid of cameras, trouble first, with its search and its filter.

import { moveByArrows } from "./arrows.js";
import { $, setText, showRows } from "./element.js";
import { fitTiles } from "./fit.js";
import { counted, timezone } from "./format.js";
import { Poll } from "./poll.js";
import { call, fetchPages } from "./server.js";
import { shown } from "./shown.js";
import { needAttention, showBanners, showTrouble } from "./site.js";
import { steadied } from "./steady.js";
import { createTile, updateTile } from "./tile.js";
import { refreshPictures } from "./tile-pictures.js";

const TYPING_MS = 200;
const MORE_TILES = 96;

let wantedTiles = MORE_TILES;
let typing;
let listed = null; // the search and filter of the tiles on screen
let opensMatch = false; // Enter was pressed in the search, whose tiles may not have come yet

const poll = new Poll({ everyMs: 1000, areas: [$("tiles")], when: () => shown.view === "grid", work: showGrid });

async function showGrid(signal) {
  const [search, onlyTrouble] = [$("search").value.trim(), $("show-trouble").checked];
  const query = { order: "status", today: true, timezone: timezone(), ...(search && { search }), ...(onlyTrouble && { status: "trouble" }) };
  const list = await fetchPages("streams", "streams", query, wantedTiles, { signal });
  const all = Math.max(list.streams.length, Object.values(list.counts).reduce((sum, count) => sum + count, 0));
  if (opensMatch && search && list.streams.length) return openMatch(list, search, signal);
  opensMatch = false;

  showBanners(list);
  if (!search) showTrouble(list);
  showHeading(list, all, search);
  setText($("extent"), extent(list, onlyTrouble ? list.trouble : all, search, onlyTrouble));
  $("more").hidden = !list.next;
  $("welcome").hidden = all > 0 || search !== "";
  if (!search) fitTiles(all);

  const cameras = listed === JSON.stringify(query) ? steadied(list.streams) : list.streams;
  listed = JSON.stringify(query);
  showRows($("tiles"), cameras, { key: ({ stream }) => stream, create: createTile, update: updateTile });
  refreshPictures();
}

function showHeading(list, all, search) {
  setText($("site-title"), search ? `${counted(all, "camera")} with “${search}”` : verdict(list, all));
  setText($("all-count"), all.toLocaleString());
  setText($("trouble-count"), list.trouble.toLocaleString());
  $("trouble-count").classList.toggle("problem", list.trouble > 0);
  $("filters").hidden = !all;
}

function verdict({ trouble, counts }, all) {
  if (!all) return "No cameras yet";
  if (trouble) return `${trouble.toLocaleString()} of ${counted(all, "camera")} ${needAttention(trouble)}`;
  if (counts.healthy + counts.unguarded < all) return "No camera needs attention";
  return all === 1 ? "The camera is working" : `All ${counted(all, "camera")} are working`;
}

function extent({ streams, next }, matches, search, onlyTrouble) {
  if (next) return `Showing ${streams.length.toLocaleString()} of ${matches.toLocaleString()}.`;
  if (streams.length) return "";
  if (onlyTrouble && !$("filters").hidden) return "None of them needs attention.";
  return search ? "No camera's name has that in it." : "";
}

// A name that is typed in full wins over longer ones, even if they fill the list.
async function openMatch({ streams, next }, search, signal) {
  const names = streams.map(({ stream }) => stream);
  const inFull = names.includes(search) ? search : names.find((name) => name.toLowerCase() === search.toLowerCase());
  const unlisted = next && !inFull && await call("GET", "state", { stream: search }, { signal }).catch(() => null);
  signal.throwIfAborted();
  opensMatch = false;
  $("search").value = "";
  location.hash = inFull ?? (unlisted ? search : names[0]);
}

export function returnToTile(stream) {
  const row = [...$("tiles").children].find(({ dataset }) => dataset.key === stream);
  (row?.firstChild ?? $("site-title")).focus({ preventScroll: true });
  row?.scrollIntoView({ block: "nearest" }); // focus alone may show only its top edge
}

function startOver() {
  clearTimeout(typing);
  wantedTiles = MORE_TILES;
  poll.refresh();
}

function turnToMatches() {
  if (shown.stream) location.hash = "";
  else scrollTo(0, 0);
}

moveByArrows($("tiles"), ".tile");
$("search").oninput = () => {
  opensMatch = false;
  turnToMatches();
  clearTimeout(typing);
  typing = setTimeout(startOver, TYPING_MS);
};
$("search").onkeydown = (event) => {
  if (event.key !== "ArrowDown") return;
  event.preventDefault();
  $("tiles").querySelector(".tile")?.focus();
};
$("finder").onsubmit = (event) => {
  event.preventDefault();
  opensMatch = $("show-all").checked = true;
  turnToMatches();
  startOver();
};
$("filters").onchange = startOver;
$("more").onclick = () => {
  wantedTiles += MORE_TILES;
  poll.refresh();
};
addEventListener("keydown", (event) => {
  if (event.key !== "/" || document.querySelector("dialog[open]")) return;
  if (event.target.matches("#search, #key, #note")) return;
  event.preventDefault();
  $("search").focus();
  $("search").select();
});
