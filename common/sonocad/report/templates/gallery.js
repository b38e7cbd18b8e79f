/** Sorts and filters the cards of gallery.html. Each card has its values in `data-` attributes. */

const grid = /** @type {HTMLElement} */ (document.getElementById("cards"));
const controls = /** @type {HTMLFormElement} */ (document.getElementById("controls"));
const cards = [...grid.querySelectorAll("figure")];
const byText = new Intl.Collator(undefined, { numeric: true }).compare;

function arrange() {
  const [key, direction] = controls.order.value.split(" ");
  const sign = direction === "down" ? -1 : 1;
  const search = controls.search.value.toLowerCase();
  const shown = cards
    .filter(({ dataset }) => dataset.name?.toLowerCase().includes(search))
    .filter(({ dataset }) => ["", dataset.predicted].includes(controls.predicted.value))
    .sort((one, other) => {
      const [a, b] = [one.dataset[key], other.dataset[key]];
      if (!a || !b) return Number(!a) - Number(!b); // Cards without a value come last.
      return sign * (direction ? Number(a) - Number(b) : byText(a, b));
    });
  grid.replaceChildren(...shown);
  controls.count.value = `${shown.length} of ${cards.length} scans`;
}

controls.oninput = arrange;
controls.onsubmit = (event) => event.preventDefault();
arrange();
