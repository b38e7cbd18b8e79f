/** The buttons and the keys. A button with `data-command` and its key run the same command. */

/** @import {Review} from "./review.js" */
/** @import {Tool} from "./tools.js" */
import { setOption } from "./api.js";
import { ask, find, part, reason, toast } from "./dom.js";

/** @type {Record<Tool, string>} */
const HINTS = {
  outline: "Drag a box around it. Then click outside the outline to add, or inside to remove.",
  brush: "Drag to paint. The right button erases. [ and ] change the size.",
  eraser: "Drag to erase. [ and ] change the size.",
  polygon: "Click the corners and press Enter, or drag around it in one go.",
  pan: "Drag to move the scan. The wheel or two fingers zoom.",
};

/** @type {Record<string, string>} */
const KEYS = {
  enter: "accept",
  n: "no-lesion",
  s: "skip",
  arrowleft: "previous",
  arrowright: "next",
  arrowup: "previous-frame",
  arrowdown: "next-frame",
  o: "outline",
  b: "brush",
  e: "eraser",
  p: "polygon",
  v: "pan",
  t: "next-structure",
  m: "note",
  h: "hide",
  f: "fit",
  "+": "zoom-in",
  "=": "zoom-in",
  "-": "zoom-out",
  "[": "smaller",
  "]": "larger",
  escape: "cancel",
  backspace: "remove-corner",
  g: "switch",
  "?": "help",
  "control z": "undo",
  "control shift z": "redo",
  "control y": "redo",
};
const REPEATING = [
  "previous",
  "next",
  "previous-frame",
  "next-frame",
  "zoom-in",
  "zoom-out",
  "smaller",
  "larger",
  "undo",
  "redo",
];
const IN_GALLERY = ["switch", "help"];

/** @param {Review} review */
export function bindCommands(review) {
  const { tools, view } = review;
  const [size, brightness, contrast, frame] = ["size", "brightness", "contrast", "frame"].map((id) =>
    find(id, HTMLInputElement),
  );
  const note = find("note", HTMLTextAreaElement);

  /** @param {Tool} tool */
  function chooseTool(tool) {
    if (tool === "outline" && !review.session.can_outline) return;
    tools.cancel();
    tools.tool = tool;
    view.stage.dataset.tool = tool;
    view.tinted = tool === "brush" || tool === "eraser";
    part("hint").textContent = HINTS[tool];
    part("size-row").hidden = !view.tinted;
    for (const name of Object.keys(HINTS)) part(`tool-${name}`).setAttribute("aria-pressed", String(name === tool));
  }

  /** @param {number} radius */
  function resize(radius) {
    size.valueAsNumber = radius;
    tools.radius = size.valueAsNumber;
    view.draw();
  }

  /** @param {"class" | "structure"} what @param {string} text */
  async function add(what, text) {
    const { choice, value } = await ask({ title: `Add a ${what}`, text, choices: ["Add", "Cancel"], input: "text" });
    if (choice !== "Add" || !value.trim()) return;
    await review.outbox.emptied();
    await setOption(what, value);
    await review.refresh();
    if (what === "structure") review.chooseStructure(review.session.structures.length);
  }

  const back = () => (review.inGallery ? review.start() : undefined);

  /** @type {Record<string, () => unknown>} */
  const commands = {
    accept: () => (tools.drawingPolygon ? tools.closePolygon() : review.finish("accept")),
    skip: () => review.finish("skip"),
    "no-lesion": () => {
      if (!review.editor) return;
      review.editor.markNoLesion();
      if (review.session.classes.length === 0) return review.finish("accept");
      return toast("Marked as having no lesion. Choose its class, then press Enter.");
    },
    previous: () => review.step(-1),
    next: () => review.step(1),
    "previous-frame": () => review.openFrame(review.frames.index - 1),
    "next-frame": () => review.openFrame(review.frames.index + 1),
    retry: () => review.open(review.id),
    outline: () => chooseTool("outline"),
    brush: () => chooseTool("brush"),
    eraser: () => chooseTool("eraser"),
    polygon: () => chooseTool("polygon"),
    pan: () => chooseTool("pan"),
    undo: () => (tools.drawingPolygon ? tools.removeCorner() : review.editor?.undo()),
    redo: () => review.editor?.redo(),
    cancel: () => tools.cancel(),
    "remove-corner": () => tools.removeCorner(),
    "next-structure": () => review.chooseStructure((tools.value % review.session.structures.length) + 1),
    note: () => note.focus(),
    hide: () => {
      view.maskHidden = !view.maskHidden;
      view.draw();
    },
    fit: () => view.fit(),
    "zoom-in": () => view.zoom(1.25),
    "zoom-out": () => view.zoom(0.8),
    smaller: () => resize(Math.floor(tools.radius / 1.25)),
    larger: () => resize(Math.ceil(tools.radius * 1.25)),
    review: back,
    gallery: () => review.showGallery(),
    switch: () => back() ?? review.showGallery(),
    help: () => find("help", HTMLDialogElement).showModal(),
    "add-class": () => add("class", "A diagnosis or a grade, such as benign."),
    "add-structure": () =>
      add(
        "structure",
        "Something to outline apart, such as a vessel. Scans that are already accepted count as not showing it, until you draw it on them.",
      ),
    reader: async () => {
      const text = "The table records this name beside each label that you save.";
      const { choice, value } = await ask({
        title: "Your name",
        text,
        choices: ["Use this name", "Cancel"],
        input: "text",
        value: review.reader,
      });
      if (choice === "Use this name" && value.trim()) review.setReader(value.trim());
      part("reader").textContent = review.reader;
    },
  };

  /** Commands wait for the model, so that Enter right after a box accepts that box's mask. @param {() => unknown} command */
  const run = (command) => tools.settled.then(command).catch((error) => toast(reason(error)));

  document.addEventListener("click", (event) => {
    const button = event.target instanceof Element ? event.target.closest("button") : null;
    // After a click with a pointer, Enter must accept the scan and not press this button again.
    if (event.detail > 0) button?.blur();
    if (button?.dataset.command) run(commands[button.dataset.command]);
  });

  document.addEventListener("keydown", (event) => {
    const { target } = event;
    if (document.querySelector("dialog[open]") || !(target instanceof HTMLElement)) return;
    if (target.matches("textarea, select, input")) {
      const leaves = event.key === "Escape" || (event.key === "Enter" && target === note && !event.isComposing);
      if (leaves) event.preventDefault();
      if (leaves) target.blur();
      return;
    }
    if (target.matches("button") && ["Enter", " "].includes(event.key)) return;
    // On a keyboard without Latin letters, a key counts by its place.
    const key = (/^\P{ASCII}$/u.test(event.key) ? event.code.replace("Key", "") : event.key).toLowerCase();
    const control = (event.ctrlKey || event.metaKey) && !event.altKey;
    const name = KEYS[`${control ? "control " : ""}${control && event.shiftKey ? "shift " : ""}${key}`];
    if ((review.inGallery && !IN_GALLERY.includes(name)) || (event.altKey && event.key.length > 1)) return;
    const digit = /^(?:Digit|Numpad)([1-9])$/.exec(event.code);
    if (event.key === " ") {
      tools.spaceHeld = true;
    } else if (name) {
      if (!event.repeat || REPEATING.includes(name)) run(commands[name]);
    } else if (digit && !control) {
      if (!event.repeat) run(() => review.chooseClass(Number(digit[1]) - 1));
    } else {
      return;
    }
    event.preventDefault();
  });
  for (const ending of ["keyup", "blur"]) {
    addEventListener(ending, () => {
      tools.spaceHeld = false;
    });
  }

  size.oninput = () => resize(size.valueAsNumber);
  brightness.oninput = contrast.oninput = () => view.adjust(brightness.valueAsNumber, contrast.valueAsNumber);
  for (const slider of [brightness, contrast]) {
    slider.ondblclick = () => {
      slider.value = slider.defaultValue;
      slider.dispatchEvent(new Event("input"));
    };
  }
  frame.oninput = () => {
    const index = frame.valueAsNumber;
    run(() => review.openFrame(index));
  };
  for (const slider of [size, brightness, contrast, frame]) slider.onpointerup = () => slider.blur();
  note.oninput = () => review.editor?.setNote(note.value);
  const drafter = find("drafter", HTMLSelectElement);
  drafter.onchange = () =>
    run(async () => {
      drafter.blur();
      await setOption("drafter", drafter.value);
      await review.refresh();
      review.redraft();
    });

  part("tool-outline").hidden = !review.session.can_outline;
  chooseTool(review.session.can_outline ? "outline" : "polygon");
}
