// A frame or a photo, with a prediction's boxes or mask over it, and a stream's places.

import { boxColour, drawBoxes, rectangle } from "./boxes.js";
import { element, shape } from "./element.js";
import { maskLayer } from "./mask.js";
import { layer, outline } from "./outlines.js";

const LONGEST_SIDE = 1920; // of the drawn image

// `source` is a file or a data URI. `size` is what the boxes are measured in, if not the image's own.
export async function picture(source, caption, overlays = {}) {
  const { prediction = {}, roi, size, places = [], trails = [] } = overlays;
  const image = await createImageBitmap(asFile(source)).catch(() => null);
  if (!image) return element("p", { className: "hint" }, "This browser can't show the image.");
  const { width, height } = image; // upright, as the boxes are
  const scale = Math.min(1, LONGEST_SIDE / Math.max(width, height));
  const canvas = element("canvas", { width: Math.ceil(scale * width), height: Math.ceil(scale * height) });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  image.close();

  const frame = element("div", { className: "photo", role: "img", ariaLabel: caption }, canvas);
  if (prediction.mask) frame.append(await maskLayer(prediction.mask));
  if (roi) frame.append(rectangle("roi", roi));
  if (trails.length) frame.append(layer(...trails.map(trailLine)));
  if (prediction.boxes) drawBoxes(frame, prediction.boxes, size ?? [width, height]);
  frame.append(...places.map((place) => outline(place, width / height)));
  const figure = element("figure", {}, frame, element("figcaption", {}, caption));
  figure.style.setProperty("--aspect", width / height);
  return figure;
}

function trailLine({ track, points }) {
  const line = shape("polyline", { class: "trail", points: points.join(" ") });
  line.style.setProperty("--ink", boxColour(track));
  return line;
}

// The page's policy lets nothing fetch a data URI.
export function asFile(source) {
  if (source instanceof Blob) return source;
  const [type, text] = source.slice("data:".length).split(";base64,");
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = characters.charCodeAt(at);
  return new Blob([bytes], { type });
}
