// Asking the server again and again, and knowing how old its last answer is.

const RETRY_MS = 3000;
const GRACE_MS = 4000; // how late an answer may be before its figures count as stale

export const polls = [];

let arePaused = false;
let returnedAt = 0; // a hidden tab asks nothing, so nothing is late when it comes back

export class Poll {
  answeredAt = null;
  error = null;
  #askedAt;
  #running = null;

  // `work(signal)` fetches and shows. `areas` are the elements that hold its figures.
  // It runs only while `when()` holds, which `syncPolls` looks at.
  constructor({ everyMs, areas, when, work }) {
    Object.assign(this, { everyMs, areas, when, work });
    polls.push(this);
  }

  get isStale() {
    if (!this.#running) return false;
    const dueAt = this.answeredAt ? this.answeredAt + this.everyMs : this.#askedAt;
    return this.error !== null || Date.now() > Math.max(dueAt, returnedAt) + GRACE_MS;
  }

  sync() {
    const isWanted = !arePaused && this.when();
    if (isWanted === Boolean(this.#running)) return;
    this.#running?.abort();
    [this.#running, this.answeredAt, this.error, this.#askedAt] = [null, null, null, Date.now()];
    if (isWanted) this.#start();
  }

  // Ask now. A reply that is on its way is dropped, since it may be about another stream or search.
  refresh() {
    if (this.#running) this.#start();
  }

  #start() {
    this.#running?.abort();
    this.#running = new AbortController();
    this.#repeat(this.#running.signal);
  }

  async #repeat(signal) {
    while (!signal.aborted) {
      if (!document.hidden) await this.#ask(signal);
      await new Promise((resolve) => setTimeout(resolve, this.error ? RETRY_MS : this.everyMs));
    }
  }

  async #ask(signal) {
    try {
      await this.work(signal);
      if (!signal.aborted) [this.answeredAt, this.error] = [Date.now(), null];
    } catch (error) {
      if (!signal.aborted) this.error = error;
    }
    dispatchEvent(new Event("polled"));
  }
}

export const syncPolls = () => polls.forEach((poll) => poll.sync());
export const refreshPolls = () => polls.forEach((poll) => poll.refresh());

export function pausePolls(paused) {
  arePaused = paused;
  syncPolls();
}

document.addEventListener("visibilitychange", () => {
  returnedAt = Date.now();
  refreshPolls();
});
