// The surface over a picture on which a mouse, a finger or the keyboard sets a shape's points.

const REACH_PX = { touch: 20, mouse: 8 }; // within which a press takes hold of a point
const SNAP = 0.015; // to the picture's edge, so that nothing slips round the end of a line
const [STEP, STRIDE] = [0.02, 0.1];
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const snapped = (share) => (share < SNAP ? 0 : share > 1 - SNAP ? 1 : Number(share.toFixed(4)));
const rectangle = ([x0, y0], [x1, y1]) => [[x0, y0], [x1, y0], [x1, y1], [x0, y1]];

export class Pad {
  points = [];
  cursor = [0.5, 0.5];
  isLine = true;
  #press = null;

  // Both callbacks are told the device: "mouse", "touch" or "keyboard".
  constructor(surface, { onChange, onFinish }) {
    Object.assign(this, { surface, onChange, onFinish });
    surface.onpointerdown = (event) => this.#down(event);
    surface.onpointermove = (event) => this.#move(event);
    surface.onpointerup = (event) => this.#up(event);
    surface.onpointercancel = () => (this.#press = null);
    surface.onkeydown = (event) => this.#key(event);
  }

  get isComplete() {
    return this.points.length >= (this.isLine ? 2 : 3);
  }

  start(isLine) {
    Object.assign(this, { isLine, points: [], cursor: [0.5, 0.5] });
    this.#press = null;
  }

  #down(event) {
    if (!event.isPrimary || event.button) return;
    this.surface.setPointerCapture(event.pointerId);
    const device = this.#follow(event);
    const held = this.points.findLastIndex((point) => this.#isNear(point, device));
    if (held < 0) this.#add();
    const index = held < 0 ? this.points.length - 1 : held;
    this.#press = { from: this.cursor, index, isNew: held < 0, isDrag: false };
    this.onChange(device);
  }

  // A drag from a first point draws a whole line or rectangle. Any other moves its point.
  #move(event) {
    if (!event.isPrimary) return;
    const [device, press] = [this.#follow(event), this.#press];
    if (press && (press.isDrag ||= !this.#isNear(press.from, device))) {
      const ends = [press.from, this.cursor];
      if (press.isNew && !press.index) this.points = this.isLine ? ends : rectangle(...ends);
      else this.points[press.index] = this.cursor;
    }
    this.onChange(device);
  }

  #up(event) {
    if (!event.isPrimary || !this.#press) return;
    const { index, isNew, isDrag } = this.#press;
    this.#press = null;
    const closesPolygon = isNew ? index === 0 : !isDrag;
    if (this.isComplete && (this.isLine || closesPolygon)) this.onFinish(this.#follow(event));
  }

  #key(event) {
    const { key, shiftKey, repeat } = event;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (key in ARROWS) {
      const step = shiftKey ? STRIDE : STEP;
      this.cursor = this.cursor.map((share, axis) => snapped(share + step * ARROWS[key][axis]));
    } else if (key === "Enter" || key === " ") {
      if (!repeat) this.#enter();
    } else if (key === "Backspace") this.points.pop();
    else return;
    event.preventDefault();
    this.onChange("keyboard");
  }

  #enter() {
    const isOnPoint = this.points.some((point) => String(point) === String(this.cursor));
    if (!isOnPoint) this.#add();
    if (this.isComplete && (this.isLine || isOnPoint)) this.onFinish("keyboard");
  }

  #add() {
    if (this.isLine && this.isComplete) this.points = [];
    this.points.push(this.cursor);
  }

  #follow({ clientX, clientY, pointerType }) {
    const { left, top, width, height } = this.surface.getBoundingClientRect();
    this.cursor = [(clientX - left) / width, (clientY - top) / height].map(snapped);
    return pointerType === "mouse" ? "mouse" : "touch";
  }

  #isNear([x, y], device) {
    const { width, height } = this.surface.getBoundingClientRect();
    const [across, down] = this.cursor;
    return Math.hypot((x - across) * width, (y - down) * height) <= REACH_PX[device];
  }
}
