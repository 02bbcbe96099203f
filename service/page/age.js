// Ages such as "3 minutes ago", which go on counting when the server stops answering.

import { setText } from "./element.js";
import { ago, clock } from "./format.js";
import { serverTime } from "./server.js";

const TICK_MS = 1000;

export function showAge(target, time) {
  if (time) {
    Object.assign(target, { dateTime: time, title: clock(time) });
  } else {
    for (const name of ["datetime", "title"]) target.removeAttribute(name);
  }
  setText(target, time ? ago(time, serverTime()) : "");
}

setInterval(() => {
  for (const age of document.querySelectorAll("time[datetime]")) {
    setText(age, ago(age.dateTime, serverTime()));
  }
}, TICK_MS);
