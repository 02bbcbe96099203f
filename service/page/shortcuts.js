// One key for each control of the review.

import { $, element } from "./element.js";

export function choice(key, text, choose, className = "") {
  const onclick = (event) => event.detail > 1 || choose(); // a second click would land on the next frame
  const button = element("button", { type: "button", className, onclick, ariaKeyShortcuts: key });
  button.append(element("kbd", { ariaHidden: true }, key), element("span", {}, text));
  return button;
}

// A control names its own key. The listener is the document's, since a removed control drops the focus.
document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (!$("labelling").open || event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("[list]") || (key === "Enter" && target.matches("button"))) return;
  const control = [...$("labelling").querySelectorAll("[aria-keyshortcuts]:not([hidden])")]
    .find((each) => each.ariaKeyShortcuts.toLowerCase() === key.toLowerCase());
  if (!control) return;
  event.preventDefault();
  if (event.repeat) return;
  if (control.matches("[list]")) control.focus();
  else control.click();
});
