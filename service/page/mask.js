// A segmenter's mask, which is a base64 PNG whose palette has a colour for each class.

import { element } from "./element.js";

const VOID = 255; // the index of pixels that have no answer

function paletteEntry(png, index) {
  const start = png.indexOf("PLTE") + "PLTE".length + 3 * index;
  return [0, 1, 2].map((channel) => png.charCodeAt(start + channel));
}

export function maskColours(mask) {
  const png = atob(mask);
  return (index) => `rgb(${paletteEntry(png, index)})`;
}

export async function maskLayer(mask) {
  const image = element("img", { src: `data:image/png;base64,${mask}` });
  await image.decode();
  const { width, height } = image;
  const canvas = element("canvas", { className: "mask", width, height });
  const context = canvas.getContext("2d");
  context.drawImage(image, 0, 0);

  const pixels = context.getImageData(0, 0, width, height);
  const [{ data }, [red, green, blue]] = [pixels, paletteEntry(atob(mask), VOID)];
  for (let at = 0; at < data.length; at += 4) {
    if (data[at] === red && data[at + 1] === green && data[at + 2] === blue) data[at + 3] = 0;
  }
  context.putImageData(pixels, 0, 0);
  return canvas;
}
