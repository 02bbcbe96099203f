// What the page is showing. `state` is null until the server has described `stream`, and
// `frame` is null unless the camera's picture is on screen.

export const shown = { model: null, stream: null, state: null, frame: null };
