// Step 2: the images of one class, least sure first; or those that were skipped, or whose labels look wrong.

import { offerLabels } from "./bar.js";
import { NO_CLASS, SKIP, count, heading, key, make, shown } from "./dom.js";
import { Grid, showDetail } from "./grid.js";
import { askForName } from "./naming.js";
import { act, get } from "./server.js";

const HEADINGS = {
  skipped: ["Skipped", "You skipped these images."],
  doubted: ["Labels to look at again", "They disagree with your other labels and with the images around them."],
};

/** `wanted` are the places of images to start at. */
export async function galleryScreen({ kind, name }, wanted = []) {
  const first = await get(`gallery/${kind}`, { name });
  const selected = new Set();
  // The order is fixed here, so that nothing moves under the pointer when the model learns.
  const total = first.places.length;
  const order = first.places.slice(first.images.length);
  let anchor = 0;
  const grid = new Grid("gallery", { onClick, onMove: () => show() });
  grid.add(first.images);

  // Space arrives as a click that no pointer made.
  function onClick(index, event) {
    if (event.shiftKey) {
      for (let at = Math.min(anchor, index); at <= Math.max(anchor, index); at++) selected.add(at);
    } else if (event.detail === 0 || event.ctrlKey || event.metaKey) {
      if (event.detail && !selected.size && anchor !== index) selected.add(anchor);
      selected.delete(index) || selected.add(index);
    } else selected.clear();
    anchor = index;
    grid.focus(index);
    show();
  }

  const inHand = () => (selected.size ? [...selected] : [grid.at]);
  const classOf = ({ label, answer }) => (label && label !== SKIP ? label : answer);

  function give(label, isNew) {
    const indices = inHand();
    act("label", { images: indices.map((index) => grid.images[index].place), label, new: isNew }, () => {
      indices.forEach((index) => (grid.images[index].label = label));
      selected.clear();
      grid.focus((anchor = Math.max(...indices) + 1));
      showDetail(grid.images[grid.at]);
      show();
    });
  }

  function show() {
    grid.images.forEach(({ label, confidence }, index) => {
      grid.tiles[index].ariaPressed = selected.has(index);
      grid.tiles[index].classList.toggle("current", !selected.size && index === grid.at);
      if (!label) grid.badge(index, `${Math.round(100 * confidence)}%`);
      else if (label === SKIP) grid.badge(index, "Skipped");
      else grid.badge(index, `✓ ${shown(label)}`, label === name ? "kept" : "moved");
    });
    const classes = new Set(total ? inHand().map((index) => classOf(grid.images[index])) : []);
    const verb = selected.size > 1 ? `Label these ${selected.size} as` : "Label as";
    const likely = total ? inHand().flatMap((index) => [grid.images[index].answer, grid.images[index].or]) : [];
    offerLabels(total ? { give, verb, likely, suggestion: classes.size === 1 ? [...classes][0] : null } : null);
  }

  async function loadMore() {
    const places = order.splice(0, first.images.length);
    if (!places.length) return;
    grid.add(await get("images", places.map((place) => ["place", place])));
    if (grid.element.isConnected) show();
  }

  const end = make("div.end");
  new IntersectionObserver(([{ isIntersecting }]) => isIntersecting && loadMore(), { rootMargin: "300px" }).observe(end);
  const canRename = kind === "class" && name !== NO_CLASS;
  const [title, about] = HEADINGS[kind] ?? [shown(name), "The least sure come first."];
  const top = heading(title, `${count(total, "image")}. `, total > 1 && about, total > 1 && " Shift-click or Space selects several.");
  if (canRename) top.append(make("button", { onclick: () => askForName(name) }, "Rename or merge ", key("F2")));
  return {
    parts: [top, grid.element, end],
    start: () => (grid.focus(first.images.findIndex(({ place }) => wanted.includes(place))), show()),
    focus: () => grid.focus(),
    key: (event) => (event.key === "F2" && canRename ? (askForName(name), true) : grid.key(event)),
  };
}
