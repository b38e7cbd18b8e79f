/** What the mouse, a pen and fingers do on the scan. */

/** @import {Editor} from "./editor.js" */
/** @import {Box, Point} from "./types.js" */
/** @import {View} from "./view.js" */
import { click, livePrompt, outlineBox } from "./assist.js";
import { reason, toast } from "./dom.js";
import { fillPolygon, stroke } from "./mask.js";
import { colourOf } from "./view.js";

/** @typedef {"outline" | "brush" | "eraser" | "polygon" | "pan"} Tool */

/** In screen pixels: a shorter drag is a click, and a click this near to a polygon's start closes it. */
const NEAR = 8;
const [MIDDLE_BUTTON, RIGHT_BUTTON, PEN_ERASER] = [1, 2, 5];

/** @param {Point} a @param {Point} b */
const apart = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);

export class Tools {
  /** @type {Tool} */
  tool = "outline";
  /** The structure that is being drawn. */
  value = 1;
  /** In screen pixels, so that zooming in gives a finer brush. */
  radius = 14;
  spaceHeld = false;
  /** While another study loads, the one on show takes no edits. */
  locked = false;
  /** Resolves once the model has answered every box and click so far. */
  settled = Promise.resolve();
  #requests = 0;
  /** @type {Map<number, Point>} */
  #pointers = new Map();
  /** @type {{tool: Tool, pointer: string, start: Point, last: Point} | null} In image pixels. */
  #drag = null;
  /** @type {Point[]} */
  #corners = [];
  /** @type {Point | null} */
  #hover = null;
  /** @type {Box | null} */
  #askedBox = null;

  /** @param {View} view */
  constructor(view) {
    this.view = view;
    view.decorate = (context) => this.#decorate(context);
    const { stage } = view;
    stage.addEventListener("pointerdown", (event) => this.#down(event));
    stage.addEventListener("pointermove", (event) => this.#move(event));
    stage.addEventListener("pointerup", (event) => this.#up(event));
    stage.addEventListener("pointercancel", () => this.cancel());
    stage.addEventListener("pointerleave", () => {
      this.#hover = null;
      view.draw();
    });
    stage.addEventListener("dblclick", () => this.closePolygon());
    stage.addEventListener("contextmenu", (event) => event.preventDefault());
    /** @param {WheelEvent} event */
    const wheel = (event) => {
      event.preventDefault();
      view.zoom(
        Math.exp(-Math.max(-100, Math.min(100, event.deltaY)) / (event.ctrlKey ? 100 : 500)),
        view.onStage(event),
      );
    };
    stage.addEventListener("wheel", wheel, { passive: false });
  }

  get drawingPolygon() {
    return this.#corners.length > 0;
  }

  get inUse() {
    return this.drawingPolygon || this.#drag !== null || this.#requests > 0;
  }

  /** Drop the drag or polygon that is under way. */
  cancel() {
    if (this.#drag) this.view.editor?.revert();
    this.#drag = null;
    this.#corners = [];
    this.#pointers.clear();
    this.view.maskChanged();
  }

  removeCorner() {
    this.#corners.pop();
    this.view.draw();
  }

  closePolygon() {
    const { editor } = this.view;
    if (!editor || this.#corners.length < 3) return;
    fillPolygon(editor.plane, this.#corners, this.value);
    this.#corners = [];
    editor.commitMask("hand");
    this.view.maskChanged();
  }

  /** @param {PointerEvent} event */
  #down(event) {
    if (!this.view.editor || this.locked) return;
    if (this.#drag && this.#drag.pointer !== event.pointerType) {
      if (event.pointerType !== "pen") return; // a palm beside the pen
      this.cancel();
    }
    if (document.activeElement instanceof HTMLElement) document.activeElement.blur();
    this.view.stage.setPointerCapture(event.pointerId);
    this.#pointers.set(event.pointerId, this.view.onStage(event));
    const point = this.view.toImage(this.view.onStage(event));
    let { tool } = this;
    if (event.button === PEN_ERASER || (event.button === RIGHT_BUTTON && tool === "brush")) tool = "eraser";
    else if (this.spaceHeld || [MIDDLE_BUTTON, RIGHT_BUTTON].includes(event.button)) tool = "pan";
    if (this.#pointers.size > 1) {
      // The first finger was the start of a pinch, and not a stroke.
      tool = "pan";
      this.view.editor.revert();
      this.view.maskChanged();
    }
    if (this.#requests > 0 && tool !== "outline") tool = "pan"; // the model's answer would replace the stroke
    this.#drag = { tool, pointer: event.pointerType, start: point, last: point };
    if (tool !== "pan") this.view.maskHidden = false;
    this.#extend(point);
  }

  /** @param {PointerEvent} event */
  #move(event) {
    const now = this.view.onStage(event);
    const before = this.#pointers.get(event.pointerId);
    this.#hover = event.pointerType === "touch" ? null : now;
    this.view.draw();
    if (!before) return;
    this.#pointers.set(event.pointerId, now);
    if (this.#drag?.tool === "pan") {
      const other = [...this.#pointers].find(([id]) => id !== event.pointerId)?.[1];
      this.view.pan((now.x - before.x) / this.#pointers.size, (now.y - before.y) / this.#pointers.size);
      const middle = other && { x: (now.x + other.x) / 2, y: (now.y + other.y) / 2 };
      if (other) this.view.zoom(apart(now, other) / (apart(before, other) || 1), middle);
    } else {
      for (const step of [...(event.getCoalescedEvents?.() ?? []), event]) {
        this.#extend(this.view.toImage(this.view.onStage(step)));
      }
    }
  }

  /** @param {Point} point */
  #extend(point) {
    const { editor, scale, aspect } = this.view;
    const drag = this.#drag;
    if (!drag || !editor) return;
    if (drag.tool === "brush" || drag.tool === "eraser") {
      /** @type {(old: number) => number} */
      const paint = drag.tool === "brush" ? () => this.value : (old) => (old === this.value ? 0 : old);
      stroke(editor.plane, drag.last, point, { radius: this.radius / scale, aspect, paint });
      this.view.maskChanged();
    } else if (drag.tool === "polygon" && this.#onScreen(point, drag.start) > NEAR) {
      // Dragging draws freehand.
      if (!this.#corners.includes(drag.start)) this.#corners.push(drag.start);
      this.#corners.push(point);
    }
    drag.last = point;
  }

  /** @param {PointerEvent} event */
  #up(event) {
    if (!this.#pointers.delete(event.pointerId) || this.#pointers.size > 0) return;
    const { editor } = this.view;
    const drag = this.#drag;
    this.#drag = null;
    if (!drag || !editor) return;
    const { value } = this;
    if (drag.tool === "brush" || drag.tool === "eraser") {
      editor.commitMask("hand");
    } else if (drag.tool === "polygon") {
      const freehand = this.#corners[0] === drag.start;
      const closing = this.#corners.length > 2 && this.#onScreen(drag.last, this.#corners[0]) <= NEAR;
      if (freehand || closing) this.closePolygon();
      else this.#corners.push(drag.last);
    } else if (drag.tool === "outline" && this.#onScreen(drag.start, drag.last) <= NEAR) {
      this.#askModel(() => click(editor, value, drag.start));
    } else if (drag.tool === "outline") {
      const box = boxBetween(drag.start, drag.last, editor);
      if (box[2] - box[0] > 1 && box[3] - box[1] > 1) {
        this.#askedBox = box;
        this.#askModel(() => outlineBox(editor, value, box, event.shiftKey));
      }
    }
    this.view.draw();
  }

  /** @param {() => Promise<void>} request */
  #askModel(request) {
    this.#requests++;
    this.view.stage.classList.add("busy");
    this.settled = this.settled
      .then(request)
      .catch((error) => toast(reason(error)))
      .then(() => {
        if (--this.#requests > 0) return;
        this.#askedBox = null;
        this.view.stage.classList.remove("busy");
        this.view.draw();
      });
  }

  /** @param {Point} a @param {Point} b */
  #onScreen(a, b) {
    return apart(this.view.toStage(a), this.view.toStage(b));
  }

  /** @param {CanvasRenderingContext2D} context */
  #decorate(context) {
    const { view } = this;
    if (!view.editor) return;
    const drag = this.#drag;
    /** @param {Point} centre @param {number} radius */
    const circle = ({ x, y }, radius) => {
      context.beginPath();
      context.arc(x, y, radius, 0, 2 * Math.PI);
    };
    Object.assign(context, { strokeStyle: "#ffffffcc", lineWidth: 1, lineCap: "butt" });
    if (this.#hover && (this.tool === "brush" || this.tool === "eraser")) {
      circle(this.#hover, this.radius);
      context.stroke();
    }
    const prompt = this.tool === "outline" && !view.maskHidden ? livePrompt(view.editor, this.value) : null;
    for (const { x, y, inside } of prompt?.clicks ?? []) {
      circle(view.toStage({ x: x + 0.5, y: y + 0.5 }), 4);
      context.fillStyle = inside ? "#3ddba4" : "#ff6b6b";
      context.fill();
      context.stroke();
    }
    const box = drag?.tool === "outline" ? boxBetween(drag.start, drag.last, view.editor) : this.#askedBox;
    if (box) {
      const [a, b] = [view.toStage({ x: box[0], y: box[1] }), view.toStage({ x: box[2], y: box[3] })];
      context.setLineDash([5, 4]);
      context.strokeRect(a.x, a.y, b.x - a.x, b.y - a.y);
    }
    if (this.drawingPolygon) {
      const corners = this.#corners.map((corner) => view.toStage(corner));
      Object.assign(context, { strokeStyle: colourOf(this.value), lineWidth: 1.5 });
      circle(corners[0], NEAR / 2);
      context.stroke();
      context.beginPath();
      for (const { x, y } of this.#hover ? [...corners, this.#hover] : corners) context.lineTo(x, y);
      context.stroke();
    }
  }
}

/** @param {Point} a @param {Point} b @param {Editor} editor @returns {Box} */
function boxBetween(a, b, { study }) {
  const [x0, x1] = [a.x, b.x].map((x) => Math.round(Math.min(study.width, Math.max(0, x))));
  const [y0, y1] = [a.y, b.y].map((y) => Math.round(Math.min(study.height, Math.max(0, y))));
  return [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
}
