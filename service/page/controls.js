// The buttons that set a stream's baseline, reset it and delete it.

import { action } from "./actions.js";
import { $ } from "./element.js";
import { call } from "./server.js";
import { shown } from "./shown.js";

$("baseline").onclick = $("accept-view").onclick = action({
  question: (stream) => `Take what ${stream} has seen lately as normal? Its drift starts again from 0.`,
  perform: (stream) => call("POST", "baseline", { stream }),
  done: (stream) => `The recent period is now normal for ${stream}. “Undo baseline” in its details takes that back.`,
});

$("undo-baseline").onclick = action({
  perform: (stream) => call("POST", "baseline/undo", { stream }),
  done: (stream) => `${stream} has its earlier baseline again.`,
});

$("reset").onclick = $("start-over").onclick = action({
  question: (stream) => (shown.state.teaching
    ? `Forget all that ${stream} has learned, and all that labels have taught it? Its settings and snapshots stay. `
      + "So do its labelled frames, which can teach it again."
    : `Forget all that ${stream} has learned? Its settings and snapshots stay.`),
  perform: (stream) => call("POST", "reset", { stream }),
  done: (stream) => `${stream} is back at the original model.`,
});

$("delete-stream").onclick = action({
  question: (stream) => `Delete ${stream} for good, with its counts, labels and settings? Its snapshots stay. `
    + "If something goes on sending it frames, it starts afresh.",
  perform: async (stream) => {
    const reply = await call("DELETE", "streams", { stream });
    if (stream === shown.stream) location.replace("#");
    return reply;
  },
  done: (stream) => `${stream} is deleted.`,
});
