// A detector's boxes over the photo that it was given.

import { element } from "./element.js";

const LONGEST_SIDE = 1280; // of the drawn photo
const GOLDEN_ANGLE = 137.5; // so that neighbouring classes get far-apart hues

export async function photoWithBoxes(file, boxes, roi) {
  const photo = await createImageBitmap(file).catch(() => null);
  if (!photo) return element("p", { className: "hint" }, "This browser can't show the image.");
  const { width, height } = photo; // upright, as the boxes are
  const scale = Math.min(1, LONGEST_SIDE / Math.max(width, height));
  const canvas = element("canvas", { width: Math.ceil(scale * width), height: Math.ceil(scale * height) });
  canvas.getContext("2d").drawImage(photo, 0, 0, canvas.width, canvas.height);
  photo.close();

  const marks = boxes.toReversed().map(({ label, index, confidence, box }) => {
    const text = `${label} ${Math.round(100 * confidence)} %`;
    const shares = box.map((edge, side) => edge / (side % 2 ? height : width));
    const mark = rectangle("box", shares, element("span", { title: text }, text));
    mark.style.setProperty("--hue", index * GOLDEN_ANGLE);
    return mark;
  });
  const frame = element("div", { className: "photo" }, canvas, ...(roi ? [rectangle("roi", roi)] : []), ...marks);
  frame.style.setProperty("--aspect", width / height);
  return frame;
}

function rectangle(className, [left, top, right, bottom], ...children) {
  const drawn = element("div", { className }, ...children);
  drawn.style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
  return drawn;
}
