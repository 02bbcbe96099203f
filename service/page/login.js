// The form that asks for the server's key.

import { $, setText } from "./element.js";
import { stopPolls } from "./poll.js";
import { storedKey, useKey } from "./server.js";

export function askForKeyWhenRefused(retry) {
  addEventListener("keyrefused", ({ detail: error }) => {
    stopPolls();
    document.querySelector("dialog[open]")?.close();
    [$("main").hidden, $("login").hidden] = [true, false];
    setText($("refusal"), refusal(error));
    $("key").focus();
    $("key").select();
  });
  $("login").onsubmit = (event) => {
    event.preventDefault();
    useKey($("key").value.trim());
    setText($("refusal"), "");
    retry();
  };
}

function refusal({ status, message }) {
  if (status === 403) return `The server refused: ${message}.`;
  if (storedKey() === null) return "";
  const [unusual] = storedKey().match(/[^ -~]/u) ?? [];
  const hint = unusual ? ` It holds “${unusual}”, which an editor may have put in place of a plain character.` : "";
  return `That key is wrong.${hint}`;
}
