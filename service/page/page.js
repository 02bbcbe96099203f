// Starts the page, and shows the view that its address names: #, #STREAM or #STREAM/details.

import "./connection.js";
import "./controls.js";
import "./count-files.js";
import * as counts from "./counts.js";
import * as drawing from "./drawing.js";
import { $ } from "./element.js";
import { returnToTile } from "./grid.js";
import "./login.js";
import * as model from "./model.js";
import { syncPolls } from "./poll.js";
import * as review from "./review.js";
import { shown } from "./shown.js";
import { showTitle } from "./site.js";
import * as snapshots from "./snapshots.js";
import * as stream from "./stream.js";
import * as viewer from "./viewer.js";

let gridScroll = 0;

function followAddress() {
  const [name, part] = location.hash.slice(1).split("/");
  const before = { ...shown };
  if (before.view === "grid") gridScroll = scrollY;
  shown.stream = name || null;
  shown.view = !name ? "grid" : part === "details" ? "details" : "live";
  showView();
  if (shown.stream !== before.stream) {
    for (const each of [stream, viewer, model, snapshots, review, counts, drawing]) each.changeStream();
    if (before.view) moveFocus(before.stream);
  }
  stream.changeView();
  syncPolls();
}

function showView() {
  const { view, stream: name } = shown;
  [$("site").hidden, $("camera").hidden] = [view !== "grid", view === "grid"];
  for (const [tab, suffix] of [["live", ""], ["details", "/details"]]) {
    $(tab).hidden = view !== tab;
    Object.assign($(`to-${tab}`), { href: `#${name}${suffix}`, ariaCurrent: view === tab ? "page" : null });
  }
  showTitle();
}

function moveFocus(formerStream) {
  const isSearching = !shown.stream && document.activeElement === $("search");
  scrollTo(0, shown.stream || isSearching ? 0 : gridScroll);
  if (shown.stream) $("stream").focus({ preventScroll: true });
  else if (!isSearching) returnToTile(formerStream);
}

addEventListener("keydown", ({ key, target }) => {
  const isTaken = document.querySelector("dialog[open]") || target.matches("input, select");
  if (key === "Escape" && shown.stream && !isTaken) location.hash = "";
});
addEventListener("hashchange", followAddress);

history.scrollRestoration = "manual";
followAddress();
