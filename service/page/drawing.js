// The dialog in which a place is drawn and named. Polls change only the picture under the drawing.

import { notify, notifyDone } from "./actions.js";
import { $, setText } from "./element.js";
import { counted, percent } from "./format.js";
import { mark, outline, wayIn } from "./outlines.js";
import { Pad } from "./pad.js";
import { picture } from "./picture.js";
import { addPlace, freeName, isCounted, placesOf } from "./places.js";
import { refreshPolls } from "./poll.js";
import { shown } from "./shown.js";

const PURPOSES = {
  lines: "A thing is counted when the middle of its box crosses the line.",
  zones: "A thing is counted when the middle of its box enters or leaves the zone.",
  ignore: "Nothing is reported while the middle of its box is in the area.",
};

const dialog = $("drawing");
const pad = new Pad($("pad"), { onChange: showDraft, onFinish: finish });

let draft = null; // `{ stream, setting, aspect, isBusy, sent }`

export const changeStream = () => dialog.close();

async function start({ currentTarget: button }) {
  const { stream, state, frame } = shown;
  if (!frame) return notify(`${stream} has no picture to draw on yet.`, "warned");
  const { setting } = button.dataset;
  draft = { stream, setting, aspect: 1, isBusy: false };
  pad.start(setting === "lines");
  setText($("drawing-title"), button.textContent);
  const unseen = frame.roi ? " The model doesn't see the darkened part." : "";
  setText($("purpose"), PURPOSES[setting] + unseen);
  $("place-name").value = freeName(setting, placesOf(state.settings));
  $("naming").hidden = $("place-name").disabled = !isCounted(draft);
  $("flip").hidden = !pad.isLine;
  await showPicture();
  if (stream !== shown.stream) return;
  showDraft();
  notify("");
  dialog.showModal();
}

async function showPicture() {
  const { frame } = shown;
  const figure = await picture(frame.image, "The camera's picture", frame);
  draft.aspect = frame.size[0] / frame.size[1];
  $("sketch").style.setProperty("--aspect", draft.aspect);
  $("backdrop").replaceChildren(figure);
}

function showDraft(device) {
  const { points, cursor, isComplete } = pad;
  const leadsOn = points.length && !isComplete && device !== "touch";
  const shape = { setting: draft.setting, points: leadsOn ? [...points, cursor] : points };
  $("pad").replaceChildren(
    outline(shape, draft.aspect),
    ...points.map((point) => mark("corner", point)),
    mark("cursor", cursor),
  );
  $("pad").classList.toggle("by-keys", device === "keyboard");
  const [across, down] = cursor.map((share) => percent(share));
  setText($("cursor"), device === "keyboard" ? `Cursor: ${across} across, ${down} down.` : "");
  setText($("next-step"), nextStep());
  if (String(points) !== draft.sent) setText($("drawing-problem"), "");
  $("save-place").disabled = $("flip").disabled = !isComplete;
  $("undo-point").disabled = !points.length;
}

function nextStep() {
  const { points, isLine, isComplete } = pad;
  if (isLine && isComplete) return `“In” is ${wayIn(points, draft.aspect)}. Name it and save.`;
  if (isLine) return points.length ? "Now the other end." : "Click or tap each end, or drag.";
  if (!points.length) return "Click or tap each corner, or drag a rectangle.";
  const next = isComplete ? "Add more, or save" : "It takes at least 3";
  return `${counted(points.length, "corner")}. ${next}.`;
}

// A phone's keyboard would cover the picture.
function finish(device) {
  showDraft(device);
  if (device === "touch" || !isCounted(draft)) return $("save-place").focus();
  $("place-name").focus();
  $("place-name").select();
}

async function save(event) {
  event.preventDefault();
  const own = draft;
  if (own.isBusy) return;
  const { stream, setting } = own;
  const place = { setting, name: $("place-name").value.trim(), points: [...pad.points] };
  const done = isCounted(place) ? `counts at “${place.name}”` : "ignores that area";
  $("save-place").ariaBusy = own.isBusy = true;
  own.sent = String(place.points);
  setText($("drawing-problem"), "");
  try {
    notifyDone(stream, await addPlace(stream, place), `${stream} now ${done}.`);
    if (own === draft) dialog.close();
  } catch ({ status, message }) {
    const problem = `${status ? "That wasn't saved" : "That may not be saved"}: ${message}.`;
    if (own === draft && dialog.open) setText($("drawing-problem"), problem);
    else notify(problem, "failed");
  }
  $("save-place").ariaBusy = own.isBusy = false;
  refreshPolls();
}

for (const button of $("draw").children) button.onclick = start;
addEventListener("framed", () => dialog.open && shown.frame && showPicture());
$("place-form").onsubmit = save;
$("flip").onclick = () => {
  pad.points.reverse();
  showDraft();
};
$("undo-point").onclick = () => {
  pad.points.pop();
  showDraft();
  if (!pad.points.length) $("pad").focus(); // the button is disabled now
};
$("cancel-drawing").onclick = () => dialog.close();
