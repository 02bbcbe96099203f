// A stream's counts as a CSV file, in the browser's timezone.

import { action } from "./actions.js";
import { $, saveFile } from "./element.js";
import { midnight, timezone } from "./format.js";
import { fetchFile, serverTime } from "./server.js";

const [HOUR_SECONDS, DAY_SECONDS] = [3600, 86_400];
const DAYS = { today: 1, week: 7, month: 30 };

let name; // of the last file

async function download(stream) {
  const [period, now] = [$("period").value, new Date(serverTime())];
  const span = period in DAYS ? { since: midnight(now, DAYS[period] - 1), every: HOUR_SECONDS } : { every: DAY_SECONDS };
  const file = await fetchFile("counts", { stream, ...span, timezone: timezone(), format: "csv" });
  const date = [now.getFullYear(), now.getMonth() + 1, now.getDate()].map((part) => String(part).padStart(2, "0")).join("-");
  name = `${stream}-counts-${period === "today" ? "" : `${period}-to-`}${date}.csv`;
  saveFile(file, name);
}

$("download-counts").onsubmit = action({ perform: download, done: () => `The counts are in ${name}.` });
