// Says whether the page is live, and greys the figures that aren't.

import { $, setText } from "./element.js";
import { clock } from "./format.js";
import { polls } from "./poll.js";

const TICK_MS = 500;

function showConnection() {
  const stale = polls.filter((poll) => poll.isStale);
  for (const poll of polls) {
    for (const area of poll.areas) area.classList.toggle("stale", stale.includes(poll));
  }
  const word = connectionWord(stale);
  setText($("connection"), word);
  $("connection").className = `badge ${word}`;
  setText($("outage"), stale.length ? outage(stale) : "");
}

function connectionWord(stale) {
  if (!$("login").hidden) return "locked";
  if ($("main").hidden) return "connecting";
  return stale.length ? "offline" : "live";
}

function outage(stale) {
  const cause = stale.find((poll) => poll.error)?.error.message ?? "the server doesn't answer";
  const lastAnswer = Math.max(...stale.map((poll) => poll.answeredAt));
  if (!lastAnswer) return `Still trying: ${cause}.`;
  return `Grey figures have had no update since ${clock(lastAnswer)}: ${cause}.`;
}

addEventListener("polled", showConnection);
setInterval(showConnection, TICK_MS);
