// What the camera sees now or, in its place, a photo that the operator tries.

import { notify } from "./actions.js";
import { showAge } from "./age.js";
import { answerBars, finding } from "./answer.js";
import { showBars } from "./bars.js";
import { $, element, setText } from "./element.js";
import { picture } from "./picture.js";
import { placesOf } from "./places.js";
import { refreshPolls } from "./poll.js";
import { call } from "./server.js";
import { shown } from "./shown.js";
import { extendTrails, forgetTrails } from "./trails.js";

let trial = null; // aborts the photo that is being tried
let askedFor; // the stream's `last_frame` and places, when its picture was last fetched

export function changeStream() {
  trial?.abort();
  trial = null;
  askedFor = undefined;
  forgetTrails();
  showTitle("What the camera sees");
  showNothing("Waiting for the server…");
}

// The server decodes a frame each time that it is asked, so it is asked only about a new one.
export async function showFrame({ stream, settings, last_frame: lastFrame }, signal) {
  const places = placesOf(settings);
  const wanted = JSON.stringify([lastFrame, places]);
  if (trial || wanted === askedFor) return;
  try {
    const frame = await call("GET", "frame", { stream }, { signal });
    Object.assign(frame, { places, trails: extendTrails(frame) });
    const pictures = await Promise.all([
      picture(frame.image, frame.equalised ? "As it came" : "As it came, and not equalised", frame),
      ...(frame.equalised ? [picture(frame.equalised, "Equalised")] : []),
    ]);
    if (signal.aborted || trial) return;
    showAnswer(pictures, frame.prediction, frame.served_by);
    showAge($("frame-age"), frame.time);
    shareFrame(frame);
  } catch (error) {
    if (!error.status) throw error;
    if (!trial) showNothing(`There is no picture: ${error.message}.`);
    if (error.status !== 404) return;
  }
  askedFor = wanted;
}

function shareFrame(frame) {
  shown.frame = frame;
  dispatchEvent(new Event("framed"));
}

async function tryPhoto(file) {
  trial?.abort();
  trial = new AbortController();
  const [query, sent] = [{ stream: shown.stream }, { body: file, signal: trial.signal }];
  const { signal } = sent;
  notify("");
  showTitle(`Your photo: ${file.name}`);
  showNothing("Waiting for the answer…");
  try {
    const answer = await call("POST", "predict", { ...query, trial: true, adapt: false, top_k: 3 }, sent);
    const { views } = await call("POST", "views", query, sent);
    const { roi } = await call("GET", "settings", query, { signal });
    const [prediction] = answer.predictions;
    const photo = await picture(file, "The stream doesn't learn from it", { prediction, roi });
    signal.throwIfAborted();
    showAnswer([photo], prediction, answer.served_by);
    $("views").replaceChildren(...views.map(maskedView));
  } catch (error) {
    if (signal.aborted) return;
    showNothing("This file has no answer.");
    notify(`${file.name} has no answer: ${error.message}.`, "failed");
  }
}

function maskedView(png, place) {
  const caption = place ? `masked view ${place}` : "unmasked";
  const image = element("img", { src: `data:image/png;base64,${png}`, alt: caption });
  return element("figure", {}, image, element("figcaption", {}, caption));
}

function showTitle(title) {
  setText($("viewer-title"), title);
  $("back").hidden = !trial;
  $("finding").ariaLive = trial ? "polite" : "off"; // a camera's answers would never stop
}

function showAnswer(pictures, prediction, servedBy) {
  $("photo").replaceChildren(...pictures);
  setText($("finding"), finding(prediction, servedBy));
  $("finding").className = prediction.uncertain && !prediction.tags ? "uncertain" : "";
  showBars($("guesses"), answerBars(prediction));
}

function showNothing(reason) {
  for (const id of ["photo", "guesses", "views"]) $(id).replaceChildren();
  showAge($("frame-age"), null);
  shareFrame(null);
  setText($("finding"), reason);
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
  if (!file || !shown.state) return;
  $("viewer").scrollIntoView({ block: "nearest" });
  tryPhoto(file);
};
