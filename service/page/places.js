// A stream's lines, zones and ignored areas as one list, and changes to it.
// A place is `{ setting, name, points }`. Names are never keys here, since `__proto__` is one.

import { call } from "./server.js";

export const NOUNS = { lines: "line", zones: "zone", ignore: "ignored area" };

export const isCounted = ({ setting }) => setting !== "ignore";

export function placesOf(settings) {
  const named = (setting) =>
    Object.entries(settings[setting]).map(([name, points]) => ({ setting, name, points }));
  const ignored = settings.ignore
    .map((points, index) => ({ setting: "ignore", name: `${NOUNS.ignore} ${index + 1}`, points }));
  return [...named("lines"), ...named("zones"), ...ignored];
}

export function freeName(setting, places) {
  for (let number = 1; ; number++) {
    const name = `${NOUNS[setting]} ${number}`;
    if (!places.some((place) => place.name === name)) return name;
  }
}

export const addPlace = (stream, place) =>
  change(stream, place.setting, (places) => [...places, place]);

// `replace` takes the place as the server has it now, and gives what is to stand in its stead.
export const replacePlace = (stream, place, replace) => change(stream, place.setting, (places) => {
  const found = places.find((each) => identity(each) === identity(place));
  if (!found) throw conflict(`“${place.name}” is no longer there`);
  return places.flatMap((each) => (each === found ? replace(each) : each));
});

// An ignored area's number changes when an earlier one is removed.
const identity = (place) => `${place.setting} ${isCounted(place) ? place.name : place.points}`;

// A PATCH replaces a whole setting, and someone else may have added to it since the last poll.
async function change(stream, setting, edit) {
  const places = edit(placesOf(await call("GET", "settings", { stream })));
  const names = places.filter(isCounted).map(({ name }) => name);
  const taken = names.find((name, index) => names.indexOf(name) !== index);
  if (taken) throw conflict(`another place is named “${taken}”`);

  const own = places.filter((place) => place.setting === setting);
  const value = isCounted({ setting })
    ? Object.fromEntries(own.map(({ name, points }) => [name, points]))
    : own.map(({ points }) => points);
  return call("PATCH", "settings", { stream }, { json: { [setting]: value } });
}

// With a status, it is told as a sure failure.
const conflict = (message) => Object.assign(new Error(message), { status: 409 });
