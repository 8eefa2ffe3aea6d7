// A grid of images that the arrow keys walk, and the large view of the one in hand.

import { SKIP, byId, fill, make, picture, shown } from "./dom.js";
import { get } from "./server.js";

export const address = (place, size) => `target/${place}/${size}`;

let inView = null;

export async function showDetail(image) {
  inView = image;
  if (!image) return fill(byId("detail"));
  const sources = make("div.sources");
  const verdict = image.label && image.label !== SKIP
    ? ["Your label: ", make("b", {}, shown(image.label))]
    : [make("b", {}, shown(image.answer)), ` ${Math.round(100 * image.confidence)}%; second choice: ${image.or}`];
  const large = make("div.large", {}, picture(address(image.place, "large"), image.path));
  fill(byId("detail"), large, make("p.verdict", {}, verdict), make("p.path", {}, image.path), sources);
  await new Promise((resolve) => setTimeout(resolve, 80)); // The pointer may only be passing.
  const nearest = inView === image ? await get(`nearest/${image.place}`).catch(() => []) : [];
  const figure = ({ number, path, label, similarity }) =>
    make(
      "figure",
      { title: `${path}, cosine ${similarity.toFixed(2)}` },
      picture(number !== null && `source/${number}`, path),
      make("figcaption", {}, label || "No label"),
    );
  fill(sources, nearest.length > 0 && make("h2", {}, "Nearest source images"), nearest.map(figure));
}

export class Grid {
  /** `onClick(index, event)` answers a click or Space, and `onMove(index)` the focus. */
  constructor(kind, { onClick, onMove = () => {} }) {
    Object.assign(this, { onClick, onMove, images: [], tiles: [], at: 0 });
    this.element = make(`div.grid.${kind}`, { role: "group", ariaLabel: "Images" });
  }

  add(images) {
    for (const image of images) {
      const index = this.images.push(image) - 1;
      const tile = make(
        "button.tile",
        { tabIndex: index ? -1 : 0, onclick: (event) => this.onClick(index, event), onfocus: () => this.#arrive(index) },
        picture(address(image.place, "small"), image.path),
        make("span.badge"),
      );
      tile.dataset.place = image.place;
      this.tiles.push(tile);
      this.element.append(tile);
    }
  }

  #arrive(index) {
    this.tiles[this.at].tabIndex = -1;
    this.tiles[(this.at = index)].tabIndex = 0;
    showDetail(this.images[index]);
    this.onMove(index);
  }

  focus(index = this.at) {
    this.tiles[Math.max(0, Math.min(index, this.tiles.length - 1))]?.focus();
  }

  badge(index, text, tone = "") {
    Object.assign(this.tiles[index].lastChild, { textContent: text, className: `badge ${tone}` });
  }

  key(event) {
    const columns = getComputedStyle(this.element).gridTemplateColumns.split(" ").length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    if (step) this.focus(this.at + step);
    return Boolean(step);
  }
}
