// What labels have taught the stream, and the classes that are its own.

import { action } from "./actions.js";
import { $, element, setText, showRows } from "./element.js";
import { counted } from "./format.js";
import { call } from "./server.js";

export function showTeaching({ teaching, settings }) {
  showOwnClasses(settings.own_classes);
  const { sentence = "", labels = 0, waiting = 0 } = teaching ?? {};
  setText($("taught"), labels || waiting || settings.review_frames ? sentence : "");
  setText($("teach-again"), `Teach ${counted(waiting, "kept label")} again`);
  $("teach-again").hidden = !waiting;
  $("forget-teaching").hidden = !labels;
}

function showOwnClasses(names) {
  $("own-classes").hidden = !names.length;
  showRows($("own-class-rows"), names, {
    key: (name) => name,
    create: (name) => element("li", {},
      element("span", {}, name),
      element("button", { className: "danger", ariaLabel: `Remove ${name}`, onclick: remove(name) }, "Remove")),
  });
}

function remove(name) {
  return action({
    question: (stream) => `Remove the class “${name}”? ${stream} forgets what its labels taught. The labelled frames stay.`,
    perform: (stream) => call("DELETE", `classes/${encodeURIComponent(name)}`, { stream }),
    done: (stream) => `“${name}” is no longer a class of ${stream}.`,
  });
}

$("forget-teaching").onclick = action({
  question: (stream) => `Forget what labels have taught ${stream}? Its labelled frames stay, and can teach it again.`,
  perform: (stream) => call("DELETE", "teaching", { stream }),
  done: (stream) => `${stream} has forgotten what labels taught it.`,
});
$("teach-again").onclick = action({
  perform: (stream) => call("POST", "teaching", { stream }),
  done: (stream) => `${stream} has been taught its kept labels again.`,
});
