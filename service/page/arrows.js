// The arrow keys, Home and End within a grid.

export function moveByArrows(grid, selector) {
  grid.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const cells = [...grid.querySelectorAll(selector)];
    const place = cells.indexOf(event.target);
    const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
    const next = {
      ArrowRight: place + 1,
      ArrowLeft: place - 1,
      ArrowDown: Math.min(place + columns, cells.length - 1),
      ArrowUp: place - columns,
      Home: 0,
      End: cells.length - 1,
    }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    cells[next]?.focus();
  });
}
