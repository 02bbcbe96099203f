// The buttons that change a stream.

import { action } from "./actions.js";
import { $ } from "./element.js";
import { call } from "./server.js";
import { shown } from "./shown.js";

export function showFamily(family) {
  for (const button of $("families").children) button.ariaPressed = button.textContent === family;
}

for (const button of $("families").children) {
  const family = button.textContent;
  button.onclick = action({
    perform: (stream) => call("PUT", "family", { stream }, { json: { family } }),
    done: (stream) => `${stream} now masks with ${family}.`,
  });
}

$("baseline").onclick = action({
  question: (stream) => `Take what ${stream} has seen lately as normal? Its drift starts again from 0.`,
  perform: (stream) => call("POST", "baseline", { stream }),
  done: (stream) => `The recent period is now normal for ${stream}. “Undo baseline” takes that back.`,
});

$("undo-baseline").onclick = action({
  perform: (stream) => call("POST", "baseline/undo", { stream }),
  done: (stream) => `${stream} has its earlier baseline again.`,
});

$("reset").onclick = action({
  question: (stream) => (shown.state.teaching
    ? `Forget all that ${stream} has learned, and all that labels have taught it? Its settings and snapshots stay. `
      + "So do its labelled frames, which can teach it again."
    : `Forget all that ${stream} has learned? Its settings and snapshots stay.`),
  perform: (stream) => call("POST", "reset", { stream }),
  done: (stream) => `${stream} is back at the source weights.`,
});
