// The stream's family of masks, and what it makes of the camera's frame or of a photo.

import { action } from "./actions.js";
import { $, element } from "./element.js";
import { asFile } from "./picture.js";
import { call } from "./server.js";
import { shown } from "./shown.js";

let masked = []; // the stream, family and photo of the views on screen

export function showFamily(family) {
  for (const button of $("families").children) button.ariaPressed = button.textContent === family;
  if (masked[0] !== shown.stream) $("views").replaceChildren();
}

// They don't follow the camera, since each set costs the server more than a frame does.
export async function showMaskedViews(signal) {
  const { stream, state, model, frame, photo } = shown;
  const [source, wanted] = [photo ?? frame?.image, [stream, state.settings.family, photo]];
  if (wanted.every((part, place) => part === masked[place]) && $("views").hasChildNodes()) return;
  if (!source || !model.learns) return $("views").replaceChildren();
  try {
    const { views } = await call("POST", "views", { stream }, { body: asFile(source), signal });
    $("views").replaceChildren(...views.map(maskedView));
  } catch (error) {
    if (!error.status) throw error;
    $("views").replaceChildren(element("p", { className: "hint" }, `The masks can't be shown: ${error.message}.`));
  }
  masked = wanted;
}

function maskedView(png, place) {
  const image = element("img", { src: `data:image/png;base64,${png}`, alt: "" });
  return element("figure", {}, image, element("figcaption", {}, place ? `Masked ${place}` : "Unmasked"));
}

for (const button of $("families").children) {
  const family = button.textContent;
  button.onclick = action({
    perform: (stream) => call("PUT", "family", { stream }, { json: { family } }),
    done: (stream) => `${stream} now masks with ${family}.`,
  });
}
