// The shown stream's model and classifier, and reloading them.

import { action } from "./actions.js";
import { $, element, setText, showRows } from "./element.js";
import { percent } from "./format.js";
import { call } from "./server.js";
import { shown } from "./shown.js";

const RECHECK_MS = 15_000; // someone else may reload it
const RELOAD_MS = 600_000;

let known = null; // `{ names, until, model }`

export function changeStream() {
  known = null;
  showComparison({ sentence: "", streams: [] });
}

export async function modelOf({ stream, settings }, signal) {
  const names = JSON.stringify([stream, settings.model, settings.classifier]);
  if (known?.names !== names || Date.now() > known.until) {
    known = { names, until: Date.now() + RECHECK_MS, model: await call("GET", "model", { stream }, { signal }) };
  }
  return known.model;
}

export function showModels() {
  const { model, state: { settings } } = shown;
  const parts = [[settings.model, model, model.task], [settings.classifier, model.classifier, "names the tracks"]];
  showRows($("models"), parts.filter(([name, part]) => name && part), {
    key: ([name]) => name,
    create: ([name]) => element("li", {},
      element("span", {}, element("b", {}, name), element("small")),
      element("button", { ariaLabel: `Reload ${name}`, onclick: reload(name) }, "Reload")),
    update: (row, [, { device, precision, learns, fingerprint }, role]) => {
      const facts = [role, learns ? "learns" : "doesn't learn", `${device}, ${precision}`, fingerprint.slice(0, 8)];
      setText(row.querySelector("small"), facts.join(" · "));
    },
  });
}

function reload(name) {
  return action({
    question: () => `Load ${name} again from its file, for every camera that uses it? `
      + "If the file has changed, they start from the new weights, and keep their settings, counts and labels.",
    perform: async (stream) => {
      const reply = await call("POST", `models/${encodeURIComponent(name)}/reload`, {}, { patienceMs: RELOAD_MS });
      known = null;
      if (stream === shown.stream) showComparison(reply);
      return reply;
    },
    done: () => `${name} is reloaded.`,
  });
}

function showComparison({ sentence, streams }) {
  setText($("reloaded"), sentence);
  setText($("compared"), streams.find(({ stream }) => stream === shown.stream)?.sentence ?? "");
  $("comparison").hidden = !streams.length;
  $("comparison-rows").replaceChildren(...streams.map((row) => element("tr", {},
    element("th", { scope: "row" }, row.stream),
    ...[row.labelled.toLocaleString(), percent(row.old), percent(row.new)].map((text) => element("td", {}, text)))));
}
