// A list of labelled bars.

import { element } from "./element.js";
import { percent } from "./format.js";

export function showBars(list, bars) {
  list.replaceChildren(...bars.map(({ label, share, text = percent(share), colour = "" }) => {
    const filled = element("i");
    Object.assign(filled.style, { width: `${100 * share}%`, background: colour });
    return element("li", {}, element("span", { title: label }, label), filled, element("span", {}, text));
  }));
}

export function largest(values, most = Infinity) {
  return Object.entries(values).filter(([, value]) => value > 0).sort((a, b) => b[1] - a[1]).slice(0, most);
}
