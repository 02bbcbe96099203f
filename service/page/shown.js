// What the page is showing. `state` is null until the server has described `stream`.

export const shown = { model: null, stream: null, state: null };
