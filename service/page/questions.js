// What the operator is asked about a kept frame, by task. `answer(label)` stores the reply.

import { answerBars } from "./answer.js";
import { largest } from "./bars.js";
import { boxColour } from "./boxes.js";
import { classSearch } from "./class-search.js";
import { element } from "./element.js";
import { inWords } from "./format.js";
import { picture } from "./picture.js";
import { reviewedModel } from "./reviewed.js";
import { choice } from "./shortcuts.js";
import { shown } from "./shown.js";

const DIGITS = [..."1234567890"];
const CLASS_KEYS = [...DIGITS, ..."ABCDE"];
const NOTHING = "nothing"; // the class that silences a false box

export const QUESTIONS = { classification: whichClass, "multi-label": whichTags, detection: howMany, segmentation: whichMask };

const group = (className, ...children) => element("div", { className }, ...children);

// Enter confirms the earlier label, or else the stream's answer with all that it has been taught.
async function whichClass(asked, answer) {
  const { frame, image, classes } = asked;
  const button = (key, label, text = label, className = "") => choice(key, text, () => answer(label), className);
  const likeliest = frame.label ?? frame.answer;
  const hasCrops = Boolean(shown.model.classifier);
  const offered = offeredClasses(asked).filter((label) => !(hasCrops && label === NOTHING)).slice(0, CLASS_KEYS.length);
  return [
    group("pictures", await picture(image, "Which class is this?")),
    group("reply",
      ...(classes.includes(likeliest) ? [button("Enter", likeliest, `${frame.label ? "Keep" : "It is"} ${likeliest}`, "primary")] : []),
      group("choices", ...offered.map((label, place) => button(CLASS_KEYS[place], label))),
      ...(hasCrops ? [button("N", NOTHING, "Nothing: the box is false")] : []),
      classSearch("Another class", classes, answer, (name) => answer(name, { isNewClass: true }))),
  ];
}

// If the model has ten classes or fewer, each keeps its key from frame to frame.
function offeredClasses({ frame, answers: { served, frozen }, classes, own }) {
  if (reviewedModel().labels.length <= DIGITS.length) return classes;
  const likely = [frame.answer, ...[...served.top, ...frozen.top].map(({ label }) => label)];
  return [...new Set([...likely, ...own])].filter((label) => classes.includes(label)); // one may have been renamed since
}

// The earlier label's tags are ticked, or the served ones. An earlier release kept a lone name in their place.
async function whichTags({ frame, image, answers: { served, frozen }, classes: labels }, answer) {
  const [given, others] = [frame.label ?? frame.served, frame.frozen].map((tags) => [tags].flat());
  const boxes = new Map();
  const rows = group("tags");
  function boxOf(label) {
    if (!boxes.has(label)) {
      const key = DIGITS[boxes.size];
      const box = element("input", { type: "checkbox", checked: given.includes(label), ariaKeyShortcuts: key ?? null });
      const hint = key ? [element("kbd", { ariaHidden: true }, key)] : [];
      rows.append(element("label", {}, ...hint, box, element("span", {}, label)));
      boxes.set(label, box);
    }
    return boxes.get(label);
  }
  function addTag(label) {
    boxOf(label).checked = true;
    boxOf(label).focus();
  }

  const hasFew = labels.length <= DIGITS.length;
  const likely = [...given, ...others, ...[...served.top, ...frozen.top].map(({ label }) => label)];
  for (const label of hasFew ? labels : likely.filter((each) => labels.includes(each))) boxOf(label);
  const ticked = () => [...boxes.keys()].filter((label) => boxes.get(label).checked);
  return [
    group("pictures", await picture(image, "Which of these does it show?")),
    group("reply",
      rows,
      ...(hasFew ? [] : [classSearch("Add a tag", labels, addTag)]),
      choice("Enter", "The ticked tags are right", () => answer(ticked()), "primary")),
  ];
}

async function howMany({ frame, image, answers: { size, served }, classes: labels }, answer) {
  const given = frame.label ?? frame.served;
  const fields = new Map();
  const rows = group("counts");
  function fieldOf(label) {
    if (!fields.has(label)) {
      fields.set(label, element("input", { type: "number", min: 0, required: true, value: given[label] ?? 0 }));
      rows.append(element("label", {}, colourKey(label, boxColour(labels.indexOf(label))), fields.get(label)));
    }
    return fields.get(label);
  }
  function confirmCounts() {
    if (![...fields.values()].every((field) => field.reportValidity())) return;
    const counts = [...fields].map(([label, field]) => [label, field.valueAsNumber]);
    answer(Object.fromEntries(counts.filter(([, count]) => count > 0)));
  }
  function addClass(label) {
    fieldOf(label).focus();
    fieldOf(label).select();
  }

  const hasFew = labels.length <= DIGITS.length;
  const found = [given, frame.served, frame.frozen].flatMap((counts) => largest(counts)).map(([label]) => label);
  for (const label of [...found, ...(hasFew ? labels : [])]) fieldOf(label);
  const differ = [...fields.keys()].some((label) => given[label] !== frame.frozen[label]);
  return [
    group("pictures", await picture(image, "How many of each are there?", { prediction: served, size })),
    group("reply",
      rows,
      ...(hasFew ? [] : [classSearch("Add a class", labels, addClass)]),
      choice("Enter", "These counts are right", confirmCounts, "primary"),
      ...(differ ? [choice("F", `No: ${inWords(frame.frozen)}`, () => answer(frame.frozen))] : [])),
  ];
}

// Nothing on screen tells which mask is whose, so that a liking for either model can't count.
async function whichMask({ image, answers }, answer) {
  const order = Math.random() < 0.5 ? ["served", "frozen"] : ["frozen", "served"];
  const masks = order.map((model, place) => picture(image, `Mask ${place + 1}`, { prediction: answers[model] }));
  return [
    group("pictures wide", ...(await Promise.all([picture(image, "Which mask fits this frame better?"), ...masks]))),
    group("reply wide",
      legend(order.flatMap((model) => answerBars(answers[model]))),
      group("choices",
        ...order.map((model, place) => choice(DIGITS[place], `Mask ${place + 1}`, () => answer(model))),
        choice("3", "Neither is better", () => answer("same")))),
  ];
}

function legend(bars) {
  const colours = new Map(bars.map(({ label, colour }) => [label, colour]));
  return group("legend", ...[...colours.keys()].sort().map((label) => colourKey(label, colours.get(label))));
}

function colourKey(label, colour) {
  const key = element("span", { className: "key" }, label);
  key.style.setProperty("--ink", colour);
  return key;
}
