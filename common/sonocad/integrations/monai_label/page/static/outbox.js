/** Edits on their way to the server. Each stays in the browser's storage until the server has it on its disk. */

/** @import {Action, Annotation, Edit} from "./types.js" */
import { ServerError, save } from "./api.js";
import { ask, part, reason } from "./dom.js";

const RETRY_MILLISECONDS = 2000;

export class Outbox {
  /** @type {Edit[]} */
  #queue;
  #sending = false;
  #folder;
  #onDiscard;

  /** @param {string} folder @param {(id: string) => void} onDiscard Called when the reader gives up an edit. */
  constructor(folder, onDiscard) {
    this.#folder = folder;
    this.#onDiscard = onDiscard;
    const left = Object.keys(localStorage).filter((key) => key.startsWith(`${folder}:`));
    this.#queue = left.sort().map((key) => JSON.parse(localStorage.getItem(key) ?? ""));
    addEventListener("beforeunload", (event) => {
      if (this.#queue.length > 0) event.preventDefault();
    });
    this.#send();
  }

  /** The newest edit of a study that the server does not have yet. @param {string} id */
  waiting(id) {
    return this.#queue.findLast((edit) => edit.id === id);
  }

  /** Resolves once all edits are saved. */
  async emptied() {
    while (this.#queue.length > 0) await new Promise((resolve) => setTimeout(resolve, 100));
  }

  /**
   * @param {{id: string, action: Action, annotation: Annotation, reader: string}} change
   * @param {string} base The revision that the reader has changed.
   * @returns {string} The new revision.
   */
  add(change, base) {
    const revision = `${Date.now()}-${crypto.randomUUID()}`;
    const earlier = this.#queue.find((edit) => edit.id === change.id && edit.revision === base);
    // An edit holds the whole annotation, so it replaces the one before, whether or not that has arrived.
    const after = [...(earlier?.after ?? []), base];
    const action = change.action === "edit" && earlier?.action === "accept" ? "accept" : change.action;
    const edit = { ...change, action, after, revision, folder: this.#folder };
    this.#queue.push(edit);
    try {
      localStorage.setItem(`${this.#folder}:${revision}`, JSON.stringify(edit));
    } catch {
      // The storage is full. The edit is still sent, and the browser warns before the tab closes.
    }
    if (earlier) this.#forget(earlier);
    this.#send();
    return revision;
  }

  /** @param {Edit} edit */
  #forget(edit) {
    this.#queue = this.#queue.filter((other) => other !== edit);
    localStorage.removeItem(`${this.#folder}:${edit.revision}`);
  }

  async #send() {
    if (this.#sending) return;
    this.#sending = true;
    while (this.#queue.length > 0) {
      const edit = this.#queue[0];
      if (part("banner").hidden) show("saving", "Saving…");
      try {
        await save(edit);
        this.#forget(edit);
        part("banner").hidden = true;
      } catch (error) {
        show("unsaved", "Not saved");
        if (error instanceof ServerError && [404, 409, 422].includes(error.status)) {
          await this.#settle(this.waiting(edit.id) ?? edit, error);
        } else {
          part("banner").textContent = `${reason(error)} This browser keeps your edits, and saves them when it can.`;
          part("banner").hidden = false;
          await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
        }
      }
    }
    part("banner").hidden = true;
    show("saved", "Saved");
    this.#sending = false;
  }

  /** Let the reader decide about an edit that the server refuses. @param {Edit} edit @param {ServerError} error */
  async #settle(edit, error) {
    const conflict = error.status === 409;
    const [keep, discard] = conflict ? ["Keep mine", "Keep the other"] : ["Try again", "Discard this edit"];
    const title = conflict ? "This scan was changed elsewhere" : "This edit cannot be saved";
    const { choice } = await ask({ title, text: error.message, choices: [keep, discard] });
    if (choice === discard) {
      this.#forget(edit);
      this.#onDiscard(edit.id);
    } else if (choice === keep && conflict) {
      for (const own of this.#queue) if (own.id === edit.id) own.after.push(error.revision);
    }
  }
}

/** @param {string} state @param {string} text */
function show(state, text) {
  Object.assign(part("saving"), { className: state, textContent: text });
}
