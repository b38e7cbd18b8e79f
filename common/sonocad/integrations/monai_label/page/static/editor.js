/** The open study: its annotation, and the steps to undo and redo. */

/** @import {Action, Annotation, Study} from "./types.js" */
import { fromRuns, toRuns } from "./mask.js";

const MOST_STEPS = 200;

export class Editor {
  /** @type {Annotation[]} */
  undoable = [];
  /** @type {Annotation[]} */
  redoable = [];

  /** @param {Study} study @param {(action: Action) => void} onChange */
  constructor(study, onChange) {
    this.study = study;
    this.onChange = onChange;
    this.annotation = study.annotation;
    this.slice = study.slice;
    this.pixels = fromRuns(this.annotation.runs, study.width * study.height * study.depth);
  }

  /** The slice on show. Changes to its pixels count once `commitMask` is called. */
  get plane() {
    const { width, height } = this.study;
    const size = width * height;
    return { pixels: this.pixels.subarray(this.slice * size, (this.slice + 1) * size), width, height };
  }

  /** Whether the mask is a model's draft that nobody has changed. */
  get isDraft() {
    return this.annotation.mask_origin === "accepted";
  }

  get isEmpty() {
    return this.annotation.runs.every((value, index) => index % 2 === 1 || value === 0);
  }

  /** @param {Partial<Annotation>} change */
  commit(change) {
    this.undoable = [...this.undoable.slice(-MOST_STEPS), this.annotation];
    this.redoable = [];
    this.annotation = { ...this.annotation, ...change };
    this.onChange("edit");
  }

  /**
   * Make the painted pixels a step, and note where the mask came from.
   * @param {"hand" | "box" | "click"} by
   * @returns {boolean} Whether any pixel has changed.
   */
  commitMask(by) {
    const runs = toRuns(this.pixels);
    if (runs.join() === this.annotation.runs.join()) return false;
    const { mask_origin, drafted_by } = this.annotation;
    if (by === "box" && (mask_origin === null || (this.isDraft && drafted_by === "outline"))) {
      this.commit({ runs, mask_origin: "accepted", drafted_by: "outline" });
    } else if (mask_origin === null || mask_origin === "drawn") {
      this.commit({ runs, ...(by === "hand" ? { mask_origin: "drawn" } : CORRECTED_OUTLINE) });
    } else {
      this.commit({ runs, mask_origin: "corrected" });
    }
    return true;
  }

  /** Say that the scan has no lesion. A class that only the model has suggested goes with its mask. */
  markNoLesion() {
    const { mask_origin, label_origin } = this.annotation;
    if (mask_origin !== null && this.isEmpty) return;
    this.pixels.fill(0);
    this.commit({
      runs: toRuns(this.pixels),
      mask_origin: mask_origin === null || mask_origin === "drawn" ? "drawn" : "corrected",
      ...(label_origin === "accepted" ? { label: null, label_origin: null } : {}),
    });
  }

  /** The note has its own undo, in its text field. @param {string} note */
  setNote(note) {
    this.annotation = { ...this.annotation, note };
    this.onChange("edit");
  }

  /** Drop painted pixels that were not committed. */
  revert() {
    this.pixels = fromRuns(this.annotation.runs, this.pixels.length);
  }

  undo() {
    this.#move(this.undoable, this.redoable);
  }

  redo() {
    this.#move(this.redoable, this.undoable);
  }

  /** @param {Annotation[]} from @param {Annotation[]} to */
  #move(from, to) {
    const step = from.pop();
    if (!step) return;
    to.push(this.annotation);
    this.annotation = { ...step, note: this.annotation.note };
    this.revert();
    this.onChange("edit");
  }
}

/** @type {Partial<Annotation>} */
const CORRECTED_OUTLINE = { mask_origin: "corrected", drafted_by: "outline" };
