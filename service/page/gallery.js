// The dialog of earlier labels, with those that look mistaken first. Each opens to be corrected.

import { moveByArrows } from "./arrows.js";
import { $, element, setText, showRows } from "./element.js";
import { clock, counted, inWords } from "./format.js";
import { startLabelling } from "./labelling.js";
import { frameRoute } from "./reviewed.js";
import { fetchFile, fetchPages } from "./server.js";
import { shown } from "./shown.js";

const THUMBNAIL_WIDTH = 280;

const [dialog, list] = [$("gallery"), $("thumbnails")];

// There may be a thousand, so each is fetched when it comes into view.
const watcher = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) drawThumbnail(target);
}, { root: dialog, rootMargin: "200px" });

export async function openGallery() {
  setText($("gallery-title"), `Earlier labels of ${shown.stream}`);
  setText($("gallery-extent"), "Waiting for the server…");
  watcher.disconnect();
  list.replaceChildren();
  dialog.showModal();
  await showLabels();
  list.querySelector("button")?.focus();
}

async function showLabels() {
  const { stream } = shown;
  try {
    const { frames } = await fetchPages("review", "frames", { stream, labelled: true }, Infinity);
    if (stream !== shown.stream) return;
    frames.sort((a, b) => b.suspect - a.suspect || new Date(b.time) - new Date(a.time));
    showRows(list, frames, { key: ({ id }) => id, create: createRow, update: updateRow });
    setText($("gallery-extent"), extent(frames));
  } catch (error) {
    setText($("gallery-extent"), `They can't be listed: ${error.message}.`);
  }
}

function extent(frames) {
  if (!frames.length) return "No frame has a label.";
  const suspects = frames.filter(({ suspect }) => suspect).length;
  const doubt = suspects ? `, of which ${suspects.toLocaleString()} ${suspects === 1 ? "looks" : "look"} mistaken` : "";
  return `${counted(frames.length, "label")}${doubt}. Choose one to correct it, or to take it back.`;
}

function createRow(frame) {
  const canvas = element("canvas", { ariaHidden: true });
  canvas.dataset.route = frameRoute(frame);
  watcher.observe(canvas);
  const texts = [element("b"), element("span", { className: "suspect" }), element("small", {}, clock(frame.time))];
  return element("li", {}, element("button", {}, canvas, ...texts));
}

function updateRow({ firstChild: button }, frame) {
  const [, label, doubt] = button.children;
  setText(label, inWords(frame.label));
  setText(doubt, frame.suspect ? `Looks like ${inWords(frame.answer)}` : "");
  button.onclick = () => startLabelling(shown.stream, frame);
}

// One that can't be fetched stays blank, and opening it says why.
async function drawThumbnail(canvas) {
  watcher.unobserve(canvas);
  const image = await fetchFile(canvas.dataset.route, { stream: shown.stream })
    .then((file) => createImageBitmap(file, { resizeWidth: THUMBNAIL_WIDTH, resizeQuality: "high" }))
    .catch(() => null);
  if (image) Object.assign(canvas, { width: image.width, height: image.height }).getContext("2d").drawImage(image, 0, 0);
}

moveByArrows(list, "button");
$("labelling").addEventListener("close", () => dialog.open && showLabels());
$("close-gallery").onclick = () => dialog.close();
