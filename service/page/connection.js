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
  $("connection").dataset.tone = { Live: "good", Stale: "bad" }[word] ?? "";
  setText($("outage"), stale.length ? outage(stale) : "");
}

function connectionWord(stale) {
  if (!$("locked").hidden) return "Locked";
  if ($("main").hidden) return "Connecting";
  return stale.length ? "Stale" : "Live";
}

function outage(stale) {
  const cause = stale.find((poll) => poll.error)?.error.message ?? "the server doesn't answer";
  const lastAnswer = Math.max(...stale.map((poll) => poll.answeredAt));
  if (!lastAnswer) return `Still trying: ${cause}.`;
  return `Grey figures have had no update since ${clock(lastAnswer)}: ${cause}.`;
}

// A banner makes the header taller, and what scrolls must stay clear of it.
new ResizeObserver(([{ target }]) => {
  document.documentElement.style.setProperty("--header", `${target.offsetHeight}px`);
}).observe(document.querySelector("header"));

addEventListener("polled", showConnection);
setInterval(showConnection, TICK_MS);
