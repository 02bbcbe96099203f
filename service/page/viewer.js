// What the camera sees now or, in its place, a photo that the operator tries.

import { notify } from "./actions.js";
import { answerBars, finding } from "./answer.js";
import { showBars } from "./bars.js";
import { $, element, setText } from "./element.js";
import { picture } from "./picture.js";
import { placesOf } from "./places.js";
import { refreshPolls } from "./poll.js";
import { call } from "./server.js";
import { shown, shows } from "./shown.js";
import { extendTrails, forgetTrails } from "./trails.js";

const [LEAST_SIDE, LONGEST_SIDE] = [640, 1920];

let trial = null; // aborts the photo that is being tried
let askedFor; // the view, status, `last_frame` and places, when the picture was last fetched

export function changeStream() {
  trial?.abort();
  trial = shown.photo = null;
  askedFor = undefined;
  forgetTrails();
  showTitles("Live picture", "What it sees now");
  showNothing("Waiting for the server…");
  $("given").replaceChildren();
}

// The server decodes a frame each time that it is asked, so it is asked only about a new one.
export async function showFrame({ stream, status, settings, last_frame: lastFrame }, signal) {
  const [places, isLive] = [placesOf(settings), shown.view === "live"];
  const wanted = JSON.stringify([isLive, status, lastFrame, places]);
  if ((trial && isLive) || wanted === askedFor) return;
  try {
    const frame = await call("GET", "frame", { stream, ...(isLive && { side: side(), equalised: false }) }, { signal });
    await (isLive ? showLive({ ...frame, places, trails: extendTrails(frame) }, signal) : showGiven(frame, signal));
  } catch (error) {
    if (!error.status) throw error;
    const reason = lastFrame ? `There is no picture: ${error.message}.` : "There is no picture yet.";
    if (!isLive && !$("given").querySelector("figure")) $("given").replaceChildren(element("p", { className: "hint" }, reason));
    if (!trial && !shown.frame) showNothing(reason); // else the last one stays, as while a model is reloaded
    if (error.status !== 404) return;
  }
  if (!signal.aborted) askedFor = wanted;
}

const side = () => Math.min(LONGEST_SIDE, Math.max(LEAST_SIDE, Math.round($("photo").clientWidth * devicePixelRatio)));

async function showLive(frame, signal) {
  const figure = await picture(frame.image, "The camera's picture", frame);
  if (signal.aborted || trial) return;
  showAnswer(figure, frame.prediction);
  const isStill = $("camera").classList.contains("silent");
  showTitles(isStill ? "Last picture" : "Live picture", isStill ? "What it last saw" : "What it sees now");
  shareFrame(frame);
}

async function showGiven(frame, signal) {
  const figures = await Promise.all([
    picture(frame.image, frame.equalised ? "As it came" : "As it came, with no repair", { roi: frame.roi }),
    ...(frame.equalised ? [picture(frame.equalised, "Repaired")] : []),
  ]);
  if (signal.aborted) return;
  $("given").replaceChildren(...figures);
  shareFrame(frame);
}

function shareFrame(frame) {
  shown.frame = frame;
  dispatchEvent(new Event("framed"));
}

async function tryPhoto(file) {
  trial?.abort();
  trial = new AbortController();
  const [query, { signal }] = [{ stream: shown.stream }, trial];
  shown.photo = null;
  notify("");
  showTitles(`Your photo: ${file.name}`, "What it sees in your photo");
  showNothing("Waiting for the answer…");
  try {
    const asked = { ...query, trial: true, adapt: false, top_k: 3 };
    const { predictions: [prediction] } = await call("POST", "predict", asked, { body: file, signal });
    const figure = await picture(file, "Your photo", { prediction, roi: shown.state?.settings.roi });
    signal.throwIfAborted();
    showAnswer(figure, prediction);
    shown.photo = file;
  } catch (error) {
    if (signal.aborted) return;
    showNothing("This file has no answer.");
    notify(`${file.name} has no answer: ${error.message}.`, "failed");
  }
}

function showTitles(ofPicture, ofAnswer) {
  setText($("viewer-title"), ofPicture);
  setText($("answer-title"), ofAnswer);
  $("back").hidden = !trial;
  $("camera").classList.toggle("trying", Boolean(trial));
  $("finding").ariaLive = trial ? "polite" : "off"; // a camera's answers would never stop
}

function showAnswer(figure, prediction) {
  $("photo").replaceChildren(figure);
  setText($("finding"), finding(prediction));
  $("finding").className = prediction.uncertain && !prediction.tags ? "uncertain" : "leading";
  showBars($("guesses"), answerBars(prediction));
}

function showNothing(reason) {
  $("photo").replaceChildren(element("p", {}, reason));
  $("guesses").replaceChildren();
  shareFrame(null);
  setText($("finding"), "There is no answer yet.");
  $("finding").className = "hint";
}

$("file").onchange = () => {
  const [file] = $("file").files;
  $("file").value = ""; // or the same file wouldn't count as a change
  if (file) tryPhoto(file);
};
$("back").onclick = () => {
  $("file").focus();
  changeStream();
  refreshPolls();
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  const [file] = event.dataTransfer.files;
  if (!file) return;
  if (!shown.state) return notify("Open a camera first, and then drop the photo.", "warned");
  if (!shows("live")) location.hash = shown.stream;
  scrollTo(0, 0);
  tryPhoto(file);
};
