// Step 1: groups of like images, the most useful first.

import { offerLabels, showWords } from "./bar.js";
import { count, heading, make, picture, shown } from "./dom.js";
import { Grid, address, showDetail } from "./grid.js";
import { act, get } from "./server.js";

/** `first` are the places of images to show before any group. */
export async function groupsScreen({ reopen }, first = []) {
  const [group, ...later] = await get("groups", first.map((place) => ["first", place]));
  if (!group) {
    const next = make("a", { href: "#finish" }, "Finish");
    return { parts: [heading("Every image has a label or was skipped", next, " to write the run.")] };
  }
  const { images, suggestion } = group;
  const out = new Set();
  const grid = new Grid("group", { onClick });
  grid.add(images);
  grid.element.dataset.size = images.length > 8 ? "large" : images.length > 6 ? "medium" : images.length > 2 ? "small" : "pair";
  grid.tiles.forEach((tile, index) => (tile.onpointermove = () => document.activeElement.matches(".tile") && grid.focus(index)));

  const places = (areOut) => images.filter((_, index) => out.has(index) === areOut).map(({ place }) => place);
  // What was taken out lies at a class's edge, where a label teaches most, so it comes next.
  const give = (label, isNew) => act("label", { images: places(false), label, new: isNew }, () => reopen(places(true)));

  // The least alike come last, so Shift takes out all from here on.
  function onClick(index, event) {
    if (event.shiftKey) images.forEach((_, other) => other >= index && out.add(other));
    else if (!out.delete(index)) out.add(index);
    show();
  }

  function show() {
    grid.tiles.forEach((tile, index) => {
      tile.ariaPressed = !out.has(index);
      grid.badge(index, out.has(index) ? "Taken out" : "");
    });
    const left = images.length - out.size;
    const verb = left === 1 ? "Label as" : out.size ? `Label these ${left} as` : left === 2 ? "Label both as" : `Label all ${left} as`;
    offerLabels(left ? { give, suggestion, verb, likely: images.flatMap((image) => [image.answer, image.or]) } : null);
  }

  function onlyThis() {
    const isAlone = out.size === images.length - 1 && !out.has(grid.at);
    out.clear();
    if (!isAlone) images.forEach((_, index) => index !== grid.at && out.add(index));
    show();
    return true;
  }

  async function suggestWords() {
    const words = await get("words", images.map(({ place }) => ["place", place])).catch(() => []);
    if (!grid.element.isConnected) return;
    if (words) showWords(words);
    else setTimeout(suggestWords, 1000);
  }

  const title = images.length === 1 ? "What is this?" : `What are these ${images.length} images?`;
  const hint = images.length === 1 ? ["Name it below."] : ["Click any that do not belong, then name the rest. Shift-click takes out that image and all after it."];
  return {
    parts: [heading(title, ...hint), grid.element, later.length > 0 && upNext(later)],
    start: () => (show(), showDetail(images[0]), suggestWords()),
    focus: () => grid.focus(),
    key: (event) => (event.key === "." ? onlyThis() : grid.key(event)),
  };
}

function upNext(groups) {
  const preview = ({ images, suggestion }) =>
    make(
      "figure",
      {},
      make("div", {}, images.slice(0, 3).map(({ place }) => picture(address(place, "small"), ""))),
      make("figcaption", {}, `${count(images.length, "image")}${suggestion ? ` · ${shown(suggestion)}?` : ""}`),
    );
  return make("section.next", { ariaHidden: true }, make("h2", {}, "Coming up"), groups.map(preview));
}
