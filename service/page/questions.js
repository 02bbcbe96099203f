// What the operator is asked about a kept frame, by task. `answer(label)` stores the reply.

import { answerBars } from "./answer.js";
import { largest } from "./bars.js";
import { boxColour } from "./boxes.js";
import { element } from "./element.js";
import { picture } from "./picture.js";
import { shown } from "./shown.js";

const DIGITS = [..."1234567890"];

export const QUESTIONS = { classification: whichClass, "multi-label": whichTags, detection: howMany, segmentation: whichMask };

const group = (className, ...children) => element("div", { className }, ...children);

function choice(key, text, choose, className = "") {
  const onclick = (event) => event.detail > 1 || choose(); // a second click would land on the next frame
  const button = element("button", { type: "button", className, onclick, ariaKeyShortcuts: key });
  button.append(element("kbd", { ariaHidden: true }, key), element("span", {}, text));
  return button;
}

function classSearch(prompt, choose) {
  const { labels } = shown.model;
  const field = element("input", { type: "search", placeholder: `${prompt} (/)`, ariaLabel: prompt, ariaKeyShortcuts: "/" });
  field.setAttribute("list", "classes");
  field.oninput = () => field.setCustomValidity("");
  const onsubmit = (event) => {
    event.preventDefault();
    const matches = labels.filter((label) => label.toLowerCase().includes(field.value.trim().toLowerCase()));
    const label = labels.includes(field.value) ? field.value : matches.length === 1 ? matches[0] : null;
    if (label === null) {
      field.setCustomValidity(matches.length ? "Several classes match. Type more." : "No class matches.");
      field.reportValidity();
    } else {
      field.value = "";
      choose(label);
    }
  };
  const options = labels.map((value) => element("option", { value }));
  return element("form", { onsubmit }, field, element("datalist", { id: "classes" }, ...options));
}

// With ten classes or fewer, each keeps its key from frame to frame.
async function whichClass(frame, image, { served, frozen }, answer) {
  const { labels } = shown.model;
  const hasFew = labels.length <= DIGITS.length;
  const offered = hasFew ? labels : [...new Set([...served.top, ...frozen.top].map(({ label }) => label))]
    .filter((label) => labels.includes(label)); // a class may have been renamed since
  return [
    group("pictures", await picture(image, "Which class is this?")),
    group("reply",
      choice("Enter", `It is ${frame.served}`, () => answer(frame.served), "primary"),
      group("choices", ...offered.map((label, place) => choice(DIGITS[place], label, () => answer(label)))),
      ...(hasFew ? [] : [classSearch("Another class", answer)])),
  ];
}

// The served tags are ticked to begin with. An earlier release kept a lone name in their place.
async function whichTags(frame, image, { served, frozen }, answer) {
  const { labels } = shown.model;
  const [given, others] = [frame.served, frame.frozen].map((tags) => [tags].flat());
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
      ...(hasFew ? [] : [classSearch("Add a tag", addTag)]),
      choice("Enter", "The ticked tags are right", () => answer(ticked()), "primary")),
  ];
}

async function howMany(frame, image, { size, served }, answer) {
  const { labels } = shown.model;
  const fields = new Map();
  const rows = group("counts");
  function fieldOf(label) {
    if (!fields.has(label)) {
      fields.set(label, element("input", { type: "number", min: 0, required: true, value: frame.served[label] ?? 0 }));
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
  const found = [...largest(frame.served), ...largest(frame.frozen)].map(([label]) => label);
  for (const label of [...found, ...(hasFew ? labels : [])]) fieldOf(label);
  const frozen = largest(frame.frozen).map(([label, count]) => `${count} ${label}`).join(", ") || "nothing";
  const differ = [...fields.keys()].some((label) => frame.served[label] !== frame.frozen[label]);
  return [
    group("pictures", await picture(image, "How many of each are there?", { prediction: served, size })),
    group("reply",
      rows,
      ...(hasFew ? [] : [classSearch("Add a class", addClass)]),
      choice("Enter", "These counts are right", confirmCounts, "primary"),
      ...(differ ? [choice("F", `No: ${frozen}`, () => answer(frame.frozen))] : [])),
  ];
}

// Nothing on screen tells which mask is whose, so that a liking for either model can't count.
async function whichMask(frame, image, answers, answer) {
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
