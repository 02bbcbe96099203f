// A field that finds a class by a part of its name, and may name a new one.

import { element } from "./element.js";

const plain = (name) => name.toLowerCase().replace(/[\s_-]+/g, " ").trim();

// `add(name)` has a button of its own, and never Enter, so that a typo makes no class.
export function classSearch(prompt, labels, choose, add) {
  const field = element("input", { type: "search", placeholder: `${prompt} (/)`, ariaLabel: prompt, ariaKeyShortcuts: "/" });
  Object.assign(field, { autocomplete: "off", autocapitalize: "none", oninput: () => field.setCustomValidity("") });
  field.setAttribute("list", "classes");

  const typed = () => field.value.trim();
  const named = () => labels.find((label) => label === typed()) ?? labels.find((label) => plain(label) === plain(typed()));
  function refuse(reason) {
    field.setCustomValidity(reason);
    field.reportValidity();
  }
  function onsubmit(event) {
    event.preventDefault();
    const matches = named() ? [named()] : labels.filter((label) => plain(label).includes(plain(typed())));
    if (!typed() || matches.length > 1) return refuse("Several classes match. Type more.");
    if (!matches.length) return refuse(`No class matches.${add ? " If it is a new one, press “New class”." : ""}`);
    field.value = "";
    choose(matches[0]);
  }
  function addTyped() {
    if (!typed()) refuse("Type the new class's name here first.");
    else if (named()) choose(named());
    else if (confirm(`Add “${typed()}” as a new class, and label this frame with it?`)) add(typed());
  }

  return element("form", { onsubmit },
    field,
    element("datalist", { id: "classes" }, ...labels.map((value) => element("option", { value }))),
    ...(add ? [element("button", { type: "button", onclick: addTyped }, "New class")] : []));
}
