// Seeing a crowded frame: larger, and without its boxes. Both hold from frame to frame.

import { $ } from "./element.js";

for (const [id, className] of [["enlarge", "enlarged"], ["hide-boxes", "boxless"]]) {
  $(id).onclick = () => {
    $(id).ariaPressed = $("labelling").classList.toggle(className);
    if (document.activeElement === $(id)) $("question").focus(); // so that Enter answers again
  };
}
