// Zooming and panning, by pointer and by keyboard, over an image in any of EXIF's orientations.

const TURNS = { 2: [-1, 0, 0, 1], 3: [-1, 0, 0, -1], 4: [1, 0, 0, -1], 5: [0, 1, 1, 0], 6: [0, 1, -1, 0], 7: [0, -1, -1, 0], 8: [0, -1, 1, 0] };
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

export class Viewport {
  // `grabs` may claim a press, and then returns what follows the pointer.
  constructor(canvas, changed, grabs) {
    Object.assign(this, { canvas, changed });
    canvas.addEventListener("pointerdown", (press) => {
      let last = press;
      canvas.setPointerCapture(press.pointerId);
      canvas.onpointermove = grabs(press) ?? ((move) => {
        this.pan(move.clientX - last.clientX, move.clientY - last.clientY);
        last = move;
      });
    });
    canvas.addEventListener("lostpointercapture", () => (canvas.onpointermove = null));
    canvas.addEventListener("wheel", (wheel) => {
      wheel.preventDefault();
      this.zoomTo(this.zoom * 2 ** clamp(-wheel.deltaY / 300, -1, 1), { x: wheel.offsetX, y: wheel.offsetY });
    });
    canvas.addEventListener("keydown", (press) => {
      const zoom = { "+": this.zoom * 2, "=": this.zoom * 2, "-": this.zoom / 2, 1: this.actual }[press.key];
      if (press.ctrlKey || press.metaKey || press.altKey) return;
      if (ARROWS[press.key]) this.pan(...ARROWS[press.key].map((step) => step * 80));
      else if (zoom) this.zoomTo(zoom);
      else if (press.key === "0") this.fit();
      else return;
      press.preventDefault();
    });
  }

  // Zoom counts screen pixels for one of the input; `actual` shows the result's pixels one to one.
  open(width, height, orientation) {
    const turn = new DOMMatrix([...(TURNS[orientation] ?? [1, 0, 0, 1]), 0, 0]);
    Object.assign(this, { width, height, turn, actual: 1, centre: { x: width / 2, y: height / 2 } });
    this.zoom = Math.max(1, Math.floor(this.fitting));
  }

  get fitting() {
    const [width, height] = this.turn.a ? [this.width, this.height] : [this.height, this.width];
    return Math.min(this.canvas.clientWidth / width, this.canvas.clientHeight / height);
  }

  get matrix() {
    const matrix = new DOMMatrix().translate(this.canvas.clientWidth / 2, this.canvas.clientHeight / 2)
      .scale(this.zoom).multiply(this.turn).translate(-this.centre.x, -this.centre.y);
    return Object.assign(matrix, { e: Math.round(matrix.e), f: Math.round(matrix.f) });
  }

  // The visible pixels as [left, top, right, bottom], cut down about their middle to at most `area`.
  visible(area) {
    const inverse = this.matrix.inverse();
    const corners = [{ x: 0, y: 0 }, { x: this.canvas.clientWidth, y: this.canvas.clientHeight }].map((each) => inverse.transformPoint(each));
    const spans = [["x", this.width], ["y", this.height]].map(([axis, size]) =>
      corners.map((corner) => clamp(corner[axis], 0, size)).sort((a, b) => a - b));
    const share = Math.min(1, Math.sqrt(area / (spans[0][1] - spans[0][0]) / (spans[1][1] - spans[1][0])));
    const [across, down] = spans.map(([low, high]) => {
      const cut = ((high - low) * (1 - share)) / 2;
      return [Math.floor(low + cut), Math.ceil(high - cut)];
    });
    return { box: [across[0], down[0], across[1], down[1]], whole: share === 1 };
  }

  pan(across, down) {
    const shift = this.turn.inverse().transformPoint({ x: across / this.zoom, y: down / this.zoom });
    this.centre = { x: clamp(this.centre.x - shift.x, 0, this.width), y: clamp(this.centre.y - shift.y, 0, this.height) };
    this.changed();
  }

  zoomTo(zoom, about = { x: this.canvas.clientWidth / 2, y: this.canvas.clientHeight / 2 }) {
    const held = this.matrix.inverse().transformPoint(about);
    this.zoom = clamp(zoom, Math.min(1, this.fitting), Math.max(64, this.fitting));
    const moved = this.matrix.transformPoint(held);
    this.pan(about.x - moved.x, about.y - moved.y);
  }

  fit() {
    Object.assign(this, { zoom: this.fitting, centre: { x: this.width / 2, y: this.height / 2 } }).changed();
  }
}
