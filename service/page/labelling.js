// The dialog that shows the kept frames one by one.

import { $, setText } from "./element.js";
import { counted } from "./format.js";
import { QUESTIONS } from "./questions.js";
import { call, fetchFile, fetchPages, nullIfMissing } from "./server.js";
import { shown } from "./shown.js";

const dialog = $("labelling");
const route = ({ id }) => `review/${encodeURIComponent(id)}`;

// `waiting[0]` is on screen. `passed` are those that have been labelled or skipped, for going back.
let round = null;

export function startLabelling(stream) {
  round = { query: { stream }, waiting: [], passed: [], isBusy: false };
  setText($("labelling-title"), `Review of ${stream}`);
  setText($("progress"), "");
  $("question").replaceChildren();
  for (const id of ["previous", "skip", "discard"]) $(id).disabled = true;
  dialog.showModal();
  step(async ({ query, waiting }) => {
    const { frames } = await fetchPages("review", "frames", { ...query, labelled: false }, Infinity);
    waiting.push(...frames);
  });
}

// A key that is pressed before the next frame shows is dropped, since it would label one unseen.
async function step(change) {
  const own = round;
  if (own.isBusy) return;
  dialog.ariaBusy = own.isBusy = true;
  let [parts, problem] = [null, ""];
  try {
    await change(own);
    parts = []; // the frame on screen has had its turn, even if the next one fails to load
    parts = await nextQuestion(own);
  } catch (error) {
    problem = `That failed: ${error.message}.`;
  }
  if (own !== round) return;
  if (parts) showQuestion(parts, own);
  setText($("labelling-problem"), problem);
  dialog.ariaBusy = own.isBusy = false;
}

async function nextQuestion({ query, waiting }) {
  while (waiting.length) {
    const [frame] = waiting;
    const loaded = await Promise.all([fetchFile(route(frame), query), call("GET", `${route(frame)}/answers`, query)])
      .catch(nullIfMissing);
    if (loaded) return QUESTIONS[shown.model.task](frame, ...loaded, giveLabel);
    waiting.shift(); // a newer frame has taken its place
  }
  return [];
}

function showQuestion(parts, { waiting, passed }) {
  const labelled = passed.filter((frame) => frame.label !== null).length;
  const left = waiting.length ? `${counted(waiting.length, "frame")} to go` : "No frames are left";
  setText($("progress"), `${left}, ${labelled.toLocaleString()} labelled this time.`);
  $("question").replaceChildren(...parts);
  $("skip").disabled = $("discard").disabled = !waiting.length;
  $("previous").disabled = !passed.length;
  const field = matchMedia("(pointer: coarse)").matches ? null : dialog.querySelector("[type=number]");
  (field ?? $("question")).focus({ preventScroll: true }); // a phone's keyboard would cover the frame
  field?.select();
  dialog.scrollTop = 0;
}

function giveLabel(label) {
  step(async ({ query, waiting, passed }) => {
    const saved = await call("PUT", route(waiting[0]), query, { json: { label } }).catch(nullIfMissing);
    const frame = waiting.shift();
    if (saved) passed.push({ ...frame, label });
  });
}

$("skip").onclick = () => step(({ waiting, passed }) => passed.push(waiting.shift()));
$("previous").onclick = () => step(async ({ query, waiting, passed }) => {
  await call("PUT", route(passed.at(-1)), query, { json: { label: null } }).catch(nullIfMissing);
  waiting.unshift({ ...passed.pop(), label: null });
});
$("discard").onclick = () => confirm("Delete this frame for good?") && step(async ({ query, waiting }) => {
  await call("DELETE", route(waiting[0]), query).catch(nullIfMissing);
  waiting.shift();
});
$("close").onclick = () => dialog.close();

// A control names its own key. The listener is the document's, since a removed control drops the focus.
document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (!dialog.open || event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("[list]") || (key === "Enter" && target.matches("button"))) return;
  const control = [...dialog.querySelectorAll("[aria-keyshortcuts]")]
    .find((each) => each.ariaKeyShortcuts.toLowerCase() === key.toLowerCase());
  if (!control) return;
  event.preventDefault();
  if (event.repeat) return;
  if (control.matches("input")) control.focus();
  else control.click();
});
