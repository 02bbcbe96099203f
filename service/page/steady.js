// Trouble moves a camera to the front, but never the tile that the operator is about to open.

import { $ } from "./element.js";

const AIMING_MS = 2000; // after the pointer last moved

let movedAt = -Infinity;

// While the pointer moves, all tiles stay. Once it rests, only its own and the keyboard's do,
// or else a mouse that is left on a wall screen would hold trouble back for ever.
export function steadied(cameras) {
  const isAiming = performance.now() - movedAt < AIMING_MS;
  const free = new Map(cameras.map((camera) => [camera.stream, camera]));
  const held = [];
  [...$("tiles").children].forEach((row, place) => {
    const camera = free.get(row.dataset.key);
    if (!camera || !(isAiming || row.firstChild.matches(":hover, :focus-visible"))) return;
    held.push({ camera, place });
    free.delete(camera.stream);
  });
  const order = [...free.values()];
  for (const { camera, place } of held) order.splice(place, 0, camera);
  return order;
}

for (const name of ["pointermove", "pointerdown"]) {
  $("tiles").addEventListener(name, () => (movedAt = performance.now()));
}
