// The card that lists a detector's places, with the buttons that change them.

import { action } from "./actions.js";
import { $, element, showRows } from "./element.js";
import { NOUNS, isCounted, placesOf, replacePlace } from "./places.js";
import { call } from "./server.js";

export function showPlaces(settings) {
  const places = placesOf(settings);
  $("tracking-is-off").hidden = settings.tracking !== "off";
  const key = (place) => JSON.stringify(isCounted(place) ? [place.setting, place.name] : place);
  showRows($("place-rows"), places, { key, create: createRow });
}

function createRow(place) {
  const { setting, name } = place;
  const button = (text, onclick, className = "") =>
    element("button", { onclick, className, ariaLabel: `${text} ${name}` }, text);
  return element("li", {},
    element("span", { className: setting },
      element("i", { className: "key" }), `${name} `,
      element("small", {}, isCounted(place) ? NOUNS[setting] : "")),
    element("div", { className: "controls" },
      ...(setting === "lines" ? [button("Flip", flip(place))] : []),
      ...(isCounted(place) ? [button("Rename", rename(place))] : []),
      button("Remove", remove(place), "danger")));
}

function flip(place) {
  const flipped = (line) => ({ ...line, points: line.points.toReversed() });
  return action({
    perform: (stream) => replacePlace(stream, place, flipped),
    done: () => `“In” at “${place.name}” is now the other way. Earlier counts stay as they are.`,
  });
}

function rename(place) {
  return (event) => {
    const question = `A new name for “${place.name}”. Earlier counts keep the old one.`;
    const name = prompt(question, place.name)?.trim();
    if (!name || name === place.name) return;
    action({
      perform: (stream) => replacePlace(stream, place, (found) => ({ ...found, name })),
      done: () => `“${place.name}” is now “${name}”.`,
    })(event);
  };
}

function remove(place) {
  const kept = isCounted(place) ? " Its counts so far stay." : "";
  return action({
    question: (stream) => `Remove “${place.name}” from ${stream}?${kept}`,
    perform: (stream) => replacePlace(stream, place, () => []),
    done: () => `“${place.name}” is removed.`,
  });
}

$("track").onclick = action({
  perform: (stream) => call("PATCH", "settings", { stream }, { json: { tracking: "auto" } }),
  done: (stream) => `${stream} now tracks whenever it has a line or a zone.`,
});
