// The list of streams, trouble first, with its search and its counts.

import { showAge } from "./age.js";
import { showBadge } from "./badge.js";
import { $, element, setText, showRows } from "./element.js";
import { counted } from "./format.js";
import { Poll } from "./poll.js";
import { fetchPages } from "./server.js";
import { shown } from "./shown.js";

const TYPING_MS = 250;
const MORE_ROWS = 50;
const narrow = matchMedia("(max-width: 900px)"); // where the list stands above the stream

const firstRows = () => (narrow.matches ? 4 : MORE_ROWS);
const chosenFilter = () => $("filters").querySelector(":checked")?.value ?? "all";
const rowButtons = () => [...$("streams").querySelectorAll("button")];

let wantedRows = firstRows();
let typing;
let opensMatch = false; // Enter was pressed in the search, whose rows may not have come yet

const poll = new Poll({ everyMs: 3000, areas: [$("listing")], work: showList });

async function showList(signal) {
  const [search, filter] = [$("search").value.trim(), chosenFilter()];
  const query = { order: "status", ...(search && { search }), ...(filter !== "all" && { status: filter }) };
  const reply = await fetchPages("streams", "streams", query, wantedRows, { signal });
  const all = Object.values(reply.counts).reduce((sum, count) => sum + count, 0);
  const counts = { all, trouble: reply.trouble, ...reply.counts };
  const isNarrowed = search !== "" || filter !== "all";

  showFilters(counts, filter);
  showRows($("streams"), reply.streams, { key: ({ stream }) => stream, create: createRow, update: updateRow });
  markShownRow();
  setText($("extent"), all || isNarrowed ? extent(reply, counts[filter]) : "");
  $("no-streams").hidden = all > 0 || isNarrowed;
  $("more").hidden = !reply.next;
  $("store").hidden = !reply.store_failing;
  if (!isNarrowed) dispatchEvent(new CustomEvent("listed", { detail: reply.streams }));
  if (opensMatch) openMatch(reply.streams.map(({ stream }) => stream), search);
}

function openMatch(names, search) {
  opensMatch = false;
  if (names.length) open(names.find((name) => name.toLowerCase() === search.toLowerCase()) ?? names[0]);
}

function extent({ streams, next }, matches) {
  if (next) return `Showing ${streams.length.toLocaleString()} of ${matches.toLocaleString()}.`;
  return streams.length ? `${counted(streams.length, "stream")}.` : "No stream matches.";
}

function showFilters(counts, chosen) {
  const offered = Object.entries(counts).filter(([name, count]) => count > 0 || ["all", "trouble", chosen].includes(name));
  showRows($("filters"), offered, {
    key: ([name]) => name,
    create: ([name]) => element("label", {},
      element("input", { type: "radio", name: "filter", value: name, checked: name === chosen }),
      `${name} `,
      element("b")),
    update: (chip, [name, count]) => {
      setText(chip.lastChild, count.toLocaleString());
      chip.classList.toggle("trouble", name === "trouble" && count > 0);
    },
  });
}

function createRow({ stream }) {
  const button = element("button", { value: stream, onclick: () => open(stream) },
    element("strong", {}, stream), element("time"), element("span"), element("small"));
  return element("li", {}, button);
}

function updateRow(row, summary) {
  const [, age, badge, sentence] = row.firstChild.children;
  showAge(age, summary.last_frame);
  showBadge(badge, summary);
  setText(sentence, summary.trouble ? summary.sentence : "");
}

function open(stream) {
  location.hash = stream;
  if (narrow.matches) $("stream").focus();
  if (narrow.matches || $("summary").getBoundingClientRect().top < 0) $("summary").scrollIntoView();
}

// The whole list is one stop for Tab, and the arrows move within it.
export function markShownRow() {
  const buttons = rowButtons();
  const current = buttons.find((button) => button.value === shown.stream);
  const stop = buttons.find((button) => button === document.activeElement) ?? current ?? buttons[0];
  for (const button of buttons) {
    button.ariaCurrent = button === current;
    button.tabIndex = button === stop ? 0 : -1;
  }
}

function startOver() {
  clearTimeout(typing);
  wantedRows = firstRows();
  $("streams").scrollTop = 0;
  poll.refresh();
}

$("streams").addEventListener("focusin", markShownRow);
$("streams").onkeydown = (event) => {
  const buttons = rowButtons();
  const place = buttons.indexOf(event.target);
  const next = { ArrowDown: place + 1, ArrowUp: place - 1, Home: 0, End: buttons.length - 1 }[event.key];
  if (next === undefined) return;
  event.preventDefault();
  buttons[next]?.focus();
};
$("search").oninput = () => {
  opensMatch = false;
  clearTimeout(typing);
  typing = setTimeout(startOver, TYPING_MS);
};
$("search").onkeydown = (event) => {
  if (event.key === "Enter") {
    opensMatch = true;
    startOver();
  } else if (event.key === "ArrowDown") {
    event.preventDefault();
    rowButtons()[0]?.focus();
  }
};
$("filters").onchange = startOver;
narrow.onchange = startOver;
$("more").onclick = () => {
  wantedRows += MORE_ROWS;
  poll.refresh();
};
addEventListener("keydown", (event) => {
  if (event.key !== "/" || document.querySelector("dialog[open]")) return;
  if (event.target.matches("[type=search], [type=password]")) return;
  event.preventDefault();
  $("search").focus();
});
