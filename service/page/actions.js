// What a button does to the stream that is shown, and the notice that says how it went.

import { $, setText } from "./element.js";
import { refreshPolls } from "./poll.js";
import { shown } from "./shown.js";

const SUCCESS_MS = 8000; // a warning or a failure stays until it is dismissed

let fading;

export function notify(text, kind = "") {
  clearTimeout(fading);
  setText($("notice"), text);
  Object.assign($("toast"), { hidden: !text, className: kind });
  if (kind === "done") fading = setTimeout(() => notify(""), SUCCESS_MS);
}

export function notifyDone(stream, reply, text) {
  if (reply?.warnings) notify(`Warning for ${stream}: ${reply.warnings.join("; ")}.`, "warned");
  else notify(text, "done");
}

// Each of `question`, `perform` and `done` takes the stream's name. An empty question isn't asked.
export function action({ question, perform, done }) {
  return async (event) => {
    event.preventDefault();
    const [control, { stream }] = [event.currentTarget, shown];
    const isRepeat = event.detail > 1 || control.ariaBusy === "true";
    if (isRepeat || !shown.state) return;
    const asked = question?.(stream);
    if (asked && !confirm(asked)) return;

    control.ariaBusy = true; // `disabled` would lose the focus
    notify(`Waiting for the server's answer about ${stream}…`);
    try {
      notifyDone(stream, await perform(stream), done(stream));
    } catch (error) {
      const outcome = error.status ? "That failed" : "That may not have happened";
      notify(`${outcome} for ${stream}: ${error.message}.`, "failed");
    }
    control.ariaBusy = false;
    refreshPolls();
  };
}

$("dismiss").onclick = () => notify("");
