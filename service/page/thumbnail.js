// A tile's frame, with its boxes, mask and places. It is one canvas, so that a new one moves nothing.

import { boxColour } from "./boxes.js";
import { maskLayer } from "./mask.js";
import { asFile } from "./picture.js";
import { isCounted } from "./places.js";

const INKS = { lines: "#ffd60a", zones: "#3ae0ff" }; // as in counting.css
const MASK_OPACITY = 0.45;

export async function drawThumbnail(canvas, { image, size, prediction }, places, side) {
  const mask = prediction.mask && await maskLayer(prediction.mask);
  const bitmap = await createImageBitmap(asFile(image));
  const scale = side / Math.max(...size);
  const [width, height] = size.map((length) => Math.ceil(scale * length));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });

  const context = canvas.getContext("2d");
  context.globalAlpha = 1;
  context.drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  context.lineWidth = Math.max(2, side / 280);
  for (const { box, track, index } of prediction.boxes ?? []) {
    const [left, top, right, bottom] = box.map((edge) => scale * edge);
    context.strokeStyle = boxColour(track ?? index);
    context.strokeRect(left, top, right - left, bottom - top);
  }
  for (const { setting, points } of places.filter(isCounted)) {
    context.strokeStyle = INKS[setting];
    context.stroke(new Path2D(`M${points.map(([x, y]) => [x * width, y * height])}Z`));
  }
  context.globalAlpha = MASK_OPACITY;
  if (mask) context.drawImage(mask, 0, 0, width, height);
}
