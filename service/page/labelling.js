// The dialog that shows the kept frames one by one, or an earlier label to correct.

import { $, setText } from "./element.js";
import "./inspecting.js";
import { nextFrame } from "./next-frame.js";
import { clearProgress, labelledIn, showProgress } from "./progress.js";
import { QUESTIONS } from "./questions.js";
import { frameRoute, reviewedModel } from "./reviewed.js";
import { call, fetchFile, nullIfMissing } from "./server.js";
import { choice } from "./shortcuts.js";

const GLANCE_MS = 400; // an answer that comes sooner was meant for the frame before

const dialog = $("labelling");

// `frame` is on screen, and `isInDoubt` once its label has failed. `passed` are those that have been
// labelled, skipped or deleted, for going back. `left` is how many have no label, if that is known.
let round = null;
let glance = null; // the replies' fading in

// With a labelled frame, it asks about that one alone.
export function startLabelling(stream, frame = null) {
  const isCorrection = frame !== null;
  round = { query: { stream }, frame, isCorrection, passed: [], skipped: new Set(), left: null, isBusy: false, isInDoubt: false };
  setText($("labelling-title"), isCorrection ? `An earlier label of ${stream}` : `Review of ${stream}`);
  clearProgress();
  $("question").replaceChildren();
  for (const id of ["previous", "skip", "discard"]) $(id).disabled = true;
  $("previous").hidden = $("skip").hidden = isCorrection;
  $("take-back").hidden = !isCorrection;
  $("hide-boxes").hidden = reviewedModel().task !== "detection";
  dialog.showModal();
  step(() => {});
}

// A round that has run out of frames goes on when the camera brings more.
export function noteUnlabelled(count) {
  if (dialog.open && !round.frame && count !== round.left) step(() => {});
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
    problem = parts ? `The frame can't be shown: ${error.message}.` : describe(error);
    if (parts && !own.isCorrection) own.frame = own.left = null;
  }
  if (own !== round) return;
  if (own.isCorrection && own.passed.length) dialog.close();
  else if (parts) showQuestion(parts, own);
  $("previous").disabled = !own.isInDoubt && (!own.passed.length || Boolean(own.passed.at(-1).isDeleted));
  setText($("labelling-problem"), problem);
  dialog.ariaBusy = own.isBusy = false;
}

async function nextQuestion(own) {
  const { query, skipped } = own;
  const [state, classes] = await Promise.all([call("GET", "state", query), call("GET", "classes", query)]);
  own.state = state;
  if (own.isCorrection) return own.frame ? questionAbout(own.frame, classes, query) : [];
  for (;;) {
    const next = await nextFrame(query, state.teaching, labelledIn(own), skipped);
    own.frame ??= next.frame; // unless Undo has brought one back
    own.left = next.left;
    if (!own.frame) return own.left ? [choice("Enter", "Show the skipped frames again", showSkipped, "primary")] : [];
    const parts = await questionAbout(own.frame, classes, query).catch(nullIfMissing);
    if (parts) return parts;
    skipped.add(own.frame.id); // a newer frame has taken its place, or its file is lost
    own.frame = null;
  }
}

async function questionAbout(frame, classes, query) {
  const route = frameRoute(frame);
  const [image, answers] = await Promise.all([fetchFile(route, query), call("GET", `${route}/answers`, query)]);
  return QUESTIONS[reviewedModel().task]({ frame, image, answers, ...classes }, giveLabel);
}

function showQuestion(parts, own) {
  showProgress(own);
  $("question").replaceChildren(...parts);
  glance = dialog.querySelector(".reply")?.animate({ opacity: [0.3, 1] }, { duration: GLANCE_MS, easing: "ease-in" });
  for (const id of ["skip", "take-back", "discard", "enlarge", "hide-boxes"]) $(id).disabled = !own.frame;
  const field = matchMedia("(pointer: coarse)").matches ? null : dialog.querySelector("[type=number]");
  (field ?? $("question")).focus({ preventScroll: true }); // a phone's keyboard would cover the frame
  field?.select();
  dialog.scrollTop = 0;
}

const sendLabel = (frame, query, label) => call("PUT", frameRoute(frame), query, { json: { label } });
const showSkipped = () => step(({ skipped }) => skipped.clear());

function pass(own, outcome) {
  own.passed.push({ ...own.frame, ...outcome });
  own.frame = null;
}

// After a failure the frame stays on screen, for its label to be sent again.
function giveLabel(label, { isNewClass } = {}) {
  if (glance?.playState === "running") return;
  step(async (own) => {
    if (isNewClass) await call("POST", "classes", own.query, { json: { name: label } });
    own.isInDoubt = true;
    await sendLabel(own.frame, own.query, label);
    pass(own, { label });
  }, ({ status, message }) => {
    if (status === 404) return `That label wasn't stored, since the frame has been removed.${round.isCorrection ? "" : " Skip it."}`;
    return status ? `That label wasn't stored: ${message}.` : `That label may not be stored: ${message}; send it again.`;
  });
}

// Undo takes back the operator's last answer, and no other: not the one before a failure or a deletion.
$("previous").onclick = () => step(async (own) => {
  const { query, passed } = own;
  if (own.isInDoubt) return sendLabel(own.frame, query, null).catch(nullIfMissing);
  if (passed.at(-1).label !== null) await sendLabel(passed.at(-1), query, null);
  own.frame = { ...passed.pop(), label: null };
  own.skipped.delete(own.frame.id);
});
$("skip").onclick = () => step((own) => {
  own.skipped.add(own.frame.id);
  pass(own);
});
$("take-back").onclick = () => step(async (own) => {
  await sendLabel(own.frame, own.query, null);
  pass(own);
});
$("discard").onclick = () => confirm("Delete this frame for good?") && step(async (own) => {
  await call("DELETE", frameRoute(own.frame), own.query).catch(nullIfMissing);
  pass(own, { isDeleted: true });
});
$("close").onclick = () => dialog.close();
