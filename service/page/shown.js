// What the page is showing. `view` is "grid", "live" or "details", and the grid has no `stream`.
// `state` and `model` are null until the server has described the stream. `frame` is its last
// picture, and `photo` is a file that the operator is trying in its place.

export const shown = { view: null, stream: null, state: null, model: null, frame: null, photo: null };

export const shows = (view) => shown.view === view && shown.state !== null;
