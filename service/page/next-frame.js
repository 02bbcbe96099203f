// Which frame to label next. Those that a stream asks for teach it most, but they are hard ones,
// so only those of the random sample can measure its accuracy.

import { call } from "./server.js";

const TURNS = ["teaching", "teaching", "sample"];
const LONGEST_LIST = 1000;

// The lists are read anew each time, since each label reorders one, and the camera adds to both.
export async function nextFrame(query, teaching, turn, skipped) {
  const isAskedFor = Boolean(teaching?.on && teaching.helps) && TURNS[turn % TURNS.length] === "teaching";
  const list = { ...(isAskedFor ? { for: "teaching" } : { labelled: false }), limit: Math.min(skipped.size + 1, LONGEST_LIST) };
  const { frames, total, labelled } = await call("GET", "review", { ...query, ...list });
  const frame = frames.find(({ id }) => !skipped.has(id));
  return { frame: frame ? { ...frame, isAskedFor } : null, left: total - labelled };
}
