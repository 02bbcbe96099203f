// What holds for the whole site, in every view: its banners, and how many cameras are in trouble.

import { $, setText } from "./element.js";
import { Poll } from "./poll.js";
import { call } from "./server.js";
import { shown } from "./shown.js";

const STORE_FAILING = "The store is failing. Cameras are still answered, but a restart would lose what has changed.";

let inTrouble = 0;

// The grid's own list says all this too.
new Poll({
  everyMs: 3000,
  areas: [],
  when: () => shown.view !== "grid",
  work: async (signal) => {
    const list = await call("GET", "streams", { limit: 1 }, { signal });
    showBanners(list);
    showTrouble(list);
  },
});

export const needAttention = (count) => `${count === 1 ? "needs" : "need"} attention`;

export function showBanners({ store_failing: isStoreFailing, cameras_error: camerasError }) {
  setText($("store"), isStoreFailing ? STORE_FAILING : "");
  setText($("cameras-error"), camerasError ?? "");
}

export function showTrouble({ trouble }) {
  inTrouble = trouble;
  setText($("elsewhere"), trouble ? `${trouble.toLocaleString()} ${needAttention(trouble)}` : "");
  showTitle();
}

export function showTitle() {
  const title = `${inTrouble ? `(${inTrouble}) ` : ""}${shown.stream ?? "Cameras"} · m2a`;
  if (document.title !== title) document.title = title;
}
