/** The shapes that the server and the page exchange. The server's side is in `review.py` and `corrections.py`. */

/** @typedef {"new" | "given" | "editing" | "skipped" | "accepted" | "unreadable"} State */
/** @typedef {"drawn" | "corrected" | "accepted" | "given"} Origin */
/** @typedef {{x: number, y: number}} Point */
/** @typedef {[number, number, number, number]} Box x0, y0, x1, y1, end excluded. */

/**
 * @typedef {object} Session
 * @property {string} folder Identifies the labels folder.
 * @property {string} title
 * @property {string} table
 * @property {string} reader
 * @property {boolean} unaided
 * @property {string[]} classes
 * @property {string[]} structures
 * @property {boolean} can_add_classes
 * @property {boolean} can_add_structures
 * @property {boolean} can_outline
 * @property {Record<string, string>} models The name to show for each model that can draft.
 * @property {string | null} drafter
 * @property {string | null} learnt What the last training gave, in a sentence.
 */

/**
 * @typedef {object} Row A study in the gallery.
 * @property {string} id
 * @property {string} name
 * @property {number} file The frames of one file share this number.
 * @property {State} state
 * @property {string} revision
 * @property {string | null} label
 * @property {string | null} predicted
 * @property {number | null} uncertainty
 * @property {number | null} quality
 * @property {Origin | null} mask_origin
 * @property {string | null} drafted_by
 * @property {string} note
 */

/**
 * @typedef {object} Annotation What the reader can change.
 * @property {number[]} runs The mask, as pairs of a value and how many pixels have it.
 * @property {Origin | null} mask_origin Null if there is no mask yet, which differs from a mask without a lesion.
 * @property {string | null} drafted_by
 * @property {string | null} label
 * @property {"chosen" | "accepted" | "given" | null} label_origin
 * @property {string} note
 */

/**
 * @typedef {object} Study
 * @property {string} id
 * @property {string} revision
 * @property {State} state
 * @property {number} width
 * @property {number} height
 * @property {number} depth The number of slices that the mask covers.
 * @property {number} slice
 * @property {number} aspect A pixel's height over its width.
 * @property {[number, number] | null} spacing Millimetres between rows and between columns.
 * @property {Annotation} annotation
 * @property {Record<string, number>} probabilities
 * @property {number | null} quality
 * @property {string | null} saved_by
 * @property {string[]} warnings
 */

/** @typedef {"edit" | "accept" | "skip"} Action */

/**
 * @typedef {object} Edit
 * @property {string} id
 * @property {string} folder
 * @property {Action} action
 * @property {Annotation} annotation
 * @property {string} reader
 * @property {string} revision
 * @property {string[]} after The revisions that this edit may replace.
 */

export {};
