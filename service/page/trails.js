// Where each track has lately been, from the frames that the page has seen.

const TRAIL_SECONDS = 6;
const MOST_FRAMES = 8;

let recent = []; // of `{ captured, centres }`, the oldest first

export function forgetTrails() {
  recent = [];
}

// Takes the next frame, and gives `{ track, points }` for each of its tracks.
export function extendTrails({ captured, size, prediction: { boxes = [] } }) {
  const centre = (box) => size.map((side, axis) => (box[axis] + box[axis + 2]) / 2 / side);
  const tracked = boxes.filter(({ track }) => track != null);
  const centres = new Map(tracked.map(({ track, box }) => [track, centre(box)]));
  const isRecent = ({ captured: then }) => then < captured && then > captured - TRAIL_SECONDS;
  recent = [...recent.filter(isRecent), { captured, centres }].slice(-MOST_FRAMES);
  return tracked.map(({ track }) => {
    const points = recent.map((frame) => frame.centres.get(track)).filter(Boolean);
    return { track, points };
  });
}
