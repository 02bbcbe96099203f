// The form that asks for the server's key.

import { $, setText } from "./element.js";
import { pausePolls } from "./poll.js";
import { storedKey, useKey } from "./server.js";

function refusal({ status, message }) {
  if (status === 403) return `The server refused: ${message}.`;
  if (storedKey() === null) return "";
  const [unusual] = storedKey().match(/[^ -~]/u) ?? [];
  const hint = unusual ? ` It holds “${unusual}”, which an editor may have put in place of a plain character.` : "";
  return `That key is wrong.${hint}`;
}

addEventListener("keyrefused", ({ detail: error }) => {
  pausePolls(true);
  for (const dialog of document.querySelectorAll("dialog[open]")) dialog.close();
  [$("main").hidden, $("locked").hidden] = [true, false];
  setText($("refusal"), refusal(error));
  $("key").focus();
  $("key").select();
});
addEventListener("admitted", () => {
  if ($("main").hidden) [$("main").hidden, $("locked").hidden] = [false, true];
});
$("login").onsubmit = (event) => {
  event.preventDefault();
  useKey($("key").value.trim());
  setText($("refusal"), "");
  pausePolls(false);
};
