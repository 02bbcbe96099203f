// The dialog that shows the kept frames one by one.

import { $, setText } from "./element.js";
import { counted } from "./format.js";
import { QUESTIONS } from "./questions.js";
import { call, fetchFile, fetchPages, nullIfMissing } from "./server.js";
import { shown } from "./shown.js";

const dialog = $("labelling");
const route = ({ id }) => `review/${encodeURIComponent(id)}`;

// `waiting[0]` is on screen, and `isInDoubt` once its label has failed. `passed` are those that have
// been labelled, skipped or deleted, for going back.
let round = null;

export function startLabelling(stream) {
  round = { query: { stream }, waiting: [], passed: [], isBusy: false, isInDoubt: false };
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
async function step(change, describe = (error) => `That failed: ${error.message}.`) {
  const own = round;
  if (own.isBusy) return;
  dialog.ariaBusy = own.isBusy = true;
  let [parts, problem] = [null, ""];
  try {
    await change(own);
    own.isInDoubt = false;
    parts = []; // the frame on screen has had its turn, even if the next one fails to load
    parts = await nextQuestion(own);
  } catch (error) {
    problem = parts ? `The next frame can't be shown: ${error.message}.` : describe(error);
  }
  if (own !== round) return;
  if (parts) showQuestion(parts, own);
  $("previous").disabled = !own.isInDoubt && (!own.passed.length || Boolean(own.passed.at(-1).isDeleted));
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
  const field = matchMedia("(pointer: coarse)").matches ? null : dialog.querySelector("[type=number]");
  (field ?? $("question")).focus({ preventScroll: true }); // a phone's keyboard would cover the frame
  field?.select();
  dialog.scrollTop = 0;
}

const sendLabel = (frame, query, label) => call("PUT", route(frame), query, { json: { label } });

// After a failure the frame stays on screen, for its label to be sent again.
function giveLabel(label) {
  step(async (own) => {
    own.isInDoubt = true;
    await sendLabel(own.waiting[0], own.query, label);
    own.passed.push({ ...own.waiting.shift(), label });
  }, ({ status, message }) => {
    if (status === 404) return "That label wasn't stored, since the frame has been removed. Skip it.";
    return status ? `That label wasn't stored: ${message}.` : `That label may not be stored: ${message}; send it again.`;
  });
}

// Undo takes back the operator's last answer, and no other: not the one before a failure or a deletion.
$("previous").onclick = () => step(async ({ query, waiting, passed, isInDoubt }) => {
  if (isInDoubt) return sendLabel(waiting[0], query, null).catch(nullIfMissing);
  if (passed.at(-1).label !== null) await sendLabel(passed.at(-1), query, null);
  waiting.unshift({ ...passed.pop(), label: null });
});
$("skip").onclick = () => step(({ waiting, passed }) => passed.push(waiting.shift()));
$("discard").onclick = () => confirm("Delete this frame for good?") && step(async ({ query, waiting, passed }) => {
  await call("DELETE", route(waiting[0]), query).catch(nullIfMissing);
  passed.push({ ...waiting.shift(), isDeleted: true });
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
  if (control.matches("[list]")) control.focus();
  else control.click();
});
