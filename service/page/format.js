// Numbers, labels and times in words. A time is ISO text, or milliseconds since the epoch.

const UNKNOWN = "–";
const UNITS = [["day", 86_400], ["hour", 3600], ["minute", 60], ["second", 1]];
const JUST_NOW_SECONDS = 5;

export const timezone = () => Intl.DateTimeFormat().resolvedOptions().timeZone;

export const percent = (share, digits = 0) => (share == null ? UNKNOWN : `${(100 * share).toFixed(digits)}\u00a0%`);
export const decimal = (value) => value?.toFixed(2) ?? UNKNOWN;
export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

// A label is a class, a list of tags, or counts by class.
export function inWords(label) {
  if (typeof label === "string") return label;
  if (Array.isArray(label)) return label.join("; ") || "no tag";
  return Object.entries(label).map(([name, count]) => `${count} ${name}`).join(", ") || "nothing";
}

export function clock(time) {
  const date = new Date(time);
  if (date.toDateString() === new Date().toDateString()) return date.toLocaleTimeString();
  return date.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

// In Unix seconds, by the browser's timezone.
export function midnight(time, daysBefore = 0) {
  const date = new Date(time);
  return new Date(date.getFullYear(), date.getMonth(), date.getDate() - daysBefore) / 1000;
}

export function duration(seconds) {
  if (seconds < 60) return counted(Math.floor(seconds), "second");
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  return `${hours ? `${counted(hours, "hour")} ` : ""}${counted(minutes, "minute")}`;
}

export function ago(time, now) {
  const seconds = (now - new Date(time)) / 1000;
  if (seconds < JUST_NOW_SECONDS) return "just now";
  const [unit, length] = UNITS.find(([, each]) => seconds >= each);
  return `${counted(Math.floor(seconds / length), unit)} ago`;
}
