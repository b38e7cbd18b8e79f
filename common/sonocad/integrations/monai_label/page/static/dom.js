/** Finding and making elements. Users' text is only ever set as text. */

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} kind
 * @returns {T}
 */
export function find(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof kind)) throw new Error(`The page has no ${id}.`);
  return found;
}

/** @param {string} id */
export const part = (id) => find(id, HTMLElement);

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/** @param {number} share */
export const percent = (share) => `${Math.round(100 * share)}%`;

/** @param {unknown} error */
export const reason = (error) => (error instanceof Error ? error.message : String(error));

let toastTimer = 0;

/** Show a message for a few seconds. @param {string} text */
export function toast(text) {
  part("toast").textContent = text;
  part("toast").hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => {
    part("toast").hidden = true;
  }, 4500);
}

/** @type {Promise<unknown>} */
let lastQuestion = Promise.resolve();

/**
 * Ask a question, once any earlier one is answered. The first choice is the default.
 * @param {{title: string, text: string, choices: string[], input?: "text" | "password", value?: string}} question
 * @returns {Promise<{choice: string, value: string}>} An empty `choice` if the dialog was dismissed.
 */
export function ask({ title, text, choices, input, value = "" }) {
  const dialog = find("question", HTMLDialogElement);
  const field = find("question-input", HTMLInputElement);
  const answer = lastQuestion.then(() => {
    part("question-title").textContent = title;
    part("question-text").textContent = text;
    Object.assign(field, { hidden: !input, type: input ?? "text", value });
    const buttons = choices.map((choice, index) =>
      Object.assign(make("button", index === 0 ? "primary" : "", choice), { value: choice }),
    );
    part("question-choices").replaceChildren(...buttons);
    dialog.returnValue = "";
    dialog.showModal();
    // The reader may be pressing Enter to accept scans. That must not answer a question which has just appeared.
    (input ? field : part("question-title")).focus();
    return new Promise((resolve) => {
      dialog.onclose = () => resolve({ choice: dialog.returnValue, value: field.value });
    });
  });
  lastQuestion = answer;
  return answer;
}
