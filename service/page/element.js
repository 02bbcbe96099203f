// Writing to the document. Strings become text, never markup.

export const $ = (id) => document.getElementById(id);

export function element(name, properties, ...children) {
  const created = Object.assign(document.createElement(name), properties);
  created.append(...children);
  return created;
}

export function shape(name, attributes, text = "") {
  const created = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) created.setAttribute(key, value);
  created.textContent = text;
  return created;
}

export function saveFile(blob, name) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

// Writing the same text again would clear a selection, and make a screen reader repeat it.
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

// An item keeps its row from one call to the next, and so a row keeps the focus.
export function showRows(list, items, { key, create, update }) {
  const focused = document.activeElement;
  const unused = new Map([...list.children].map((row) => [row.dataset.key, row]));
  const rows = items.map((item) => {
    const row = unused.get(key(item)) ?? create(item);
    row.dataset.key = key(item);
    unused.delete(key(item));
    update?.(row, item);
    return row;
  });
  for (const row of unused.values()) row.remove();
  rows.forEach((row, place) => {
    if (list.children[place] !== row) list.insertBefore(row, list.children[place] ?? null);
  });
  if (document.activeElement !== focused) {
    (focused.isConnected ? focused : list).focus({ preventScroll: true });
  }
}
