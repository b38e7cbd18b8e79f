/** The scan and its mask on the screen, zoomed and panned. */

/** @import {Editor} from "./editor.js" */
/** @import {Point} from "./types.js" */
import { find, part } from "./dom.js";
import { trace } from "./mask.js";

/** Okabe and Ito's colours, lightened for a dark scan. `review.py` has the same for thumbnails. */
const COLOURS = ["#ffc247", "#5cc2ff", "#3ddba4", "#f08fc6", "#ff8a50", "#f0e442", "#9d9bff", "#e8e8e8"];
const MARGIN = 12;
const MOST_SCALE = 48;

/** @param {number} value */
export const colourOf = (value) => COLOURS[(value - 1) % COLOURS.length];

export class View {
  stage = part("stage");
  #scan = find("scan", HTMLCanvasElement);
  #overlay = find("overlay", HTMLCanvasElement);
  /** @type {Editor | null} */
  editor = null;
  /** Screen pixels for each pixel's width. */
  scale = 1;
  #corner = { x: 0, y: 0 };
  #fitted = true;
  #frame = 0;
  /** @type {ReturnType<typeof trace>[] | null} */
  #shapes = null;
  structures = 1;
  maskHidden = false;
  /** Painting needs to show what is filled. Otherwise the tint is faint, since it hides the echoes. */
  tinted = false;
  /** Draws the tool's own marks, in screen pixels. @type {(context: CanvasRenderingContext2D) => void} */
  decorate = () => {};

  constructor() {
    new ResizeObserver(() => (this.#fitted ? this.fit() : this.draw())).observe(this.stage);
  }

  get aspect() {
    return this.editor?.study.aspect ?? 1;
  }

  /** @param {Editor} editor @param {ImageBitmap} picture @param {boolean} keepZoom */
  show(editor, picture, keepZoom) {
    this.editor = editor;
    Object.assign(this.#scan, { width: picture.width, height: picture.height, hidden: false });
    this.#scan.getContext("2d")?.drawImage(picture, 0, 0);
    this.maskChanged();
    if (!keepZoom || this.#fitted) this.fit();
  }

  clear() {
    this.editor = null;
    this.#scan.hidden = true;
    this.draw();
  }

  fit() {
    if (!this.editor) return;
    const { width, height } = this.editor.study;
    const { clientWidth, clientHeight } = this.stage;
    this.scale = this.#fittingScale();
    this.#corner = {
      x: (clientWidth - width * this.scale) / 2,
      y: (clientHeight - height * this.aspect * this.scale) / 2,
    };
    this.#fitted = true;
    this.draw();
  }

  #fittingScale() {
    const { width = 1, height = 1 } = this.editor?.study ?? {};
    const { clientWidth, clientHeight } = this.stage;
    return Math.max(
      0.001,
      Math.min((clientWidth - 2 * MARGIN) / width, (clientHeight - 2 * MARGIN) / height / this.aspect),
    );
  }

  /** @param {number} factor @param {Point} [fixed] The point of the stage that stays where it is. */
  zoom(factor, fixed = { x: this.stage.clientWidth / 2, y: this.stage.clientHeight / 2 }) {
    const scale = Math.min(MOST_SCALE, Math.max(this.#fittingScale() / 2, this.scale * factor));
    const moved = 1 - scale / this.scale;
    this.scale = scale;
    this.pan((fixed.x - this.#corner.x) * moved, (fixed.y - this.#corner.y) * moved);
  }

  /** @param {number} dx @param {number} dy */
  pan(dx, dy) {
    this.#corner = { x: this.#corner.x + dx, y: this.#corner.y + dy };
    this.#fitted = false;
    this.draw();
  }

  /** @param {number} brightness @param {number} contrast */
  adjust(brightness, contrast) {
    this.#scan.style.filter = `brightness(${brightness}) contrast(${contrast})`;
  }

  /** @param {MouseEvent} event @returns {Point} */
  onStage(event) {
    const { left, top } = this.stage.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  }

  /** @param {Point} point @returns {Point} */
  toImage({ x, y }) {
    return { x: (x - this.#corner.x) / this.scale, y: (y - this.#corner.y) / this.scale / this.aspect };
  }

  /** @param {Point} point @returns {Point} */
  toStage({ x, y }) {
    return { x: this.#corner.x + x * this.scale, y: this.#corner.y + y * this.scale * this.aspect };
  }

  maskChanged() {
    this.#shapes = null;
    this.draw();
  }

  draw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.#paint();
    });
  }

  #paint() {
    const { clientWidth, clientHeight } = this.stage;
    const [width, height] = [clientWidth, clientHeight].map((side) => Math.round(side * devicePixelRatio));
    if (this.#overlay.width !== width || this.#overlay.height !== height)
      Object.assign(this.#overlay, { width, height });
    const context = this.#overlay.getContext("2d");
    if (!context) return;
    context.resetTransform();
    context.clearRect(0, 0, width, height);
    this.#showRuler();
    if (!this.editor) return;
    const toStage = new DOMMatrix([this.scale, 0, 0, this.scale * this.aspect, this.#corner.x, this.#corner.y]);
    this.#scan.style.transform = toStage.toString();
    context.scale(width / clientWidth, height / clientHeight);
    const { plane } = this.editor;
    this.#shapes ??= Array.from({ length: this.structures }, (_, index) => trace(plane, index + 1));
    for (const [index, shape] of this.maskHidden ? [] : this.#shapes.entries()) {
      const [area, border] = [new Path2D(), new Path2D()];
      area.addPath(shape.area, toStage);
      border.addPath(shape.border, toStage);
      const colour = colourOf(index + 1);
      Object.assign(context, {
        fillStyle: colour + (this.tinted ? "30" : "0a"),
        strokeStyle: colour,
        lineWidth: 1.5,
        lineCap: "square",
      });
      context.fill(area);
      context.stroke(border);
    }
    context.save();
    this.decorate(context);
    context.restore();
  }

  #showRuler() {
    const spacing = this.editor?.study.spacing;
    part("ruler").hidden = !spacing;
    if (!spacing) return;
    const perMillimetre = this.scale / spacing[1];
    const length = [100, 50, 20, 10, 5, 2, 1, 0.5].find((step) => step * perMillimetre <= 160) ?? 0.1;
    part("ruler").textContent = `${length} mm`;
    part("ruler").style.width = `${length * perMillimetre}px`;
  }
}
