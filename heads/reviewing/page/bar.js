// The bar that gives a label: the suggestion, a key for each class, and names that complete as they are typed.

import { NO_CLASS, SKIP, byId, fill, key, make, shown } from "./dom.js";
import { session } from "./server.js";

const DIGITS = [..."1234567890"];
const MOST_OPTIONS = 8;
const MOST_LIKELY = 5;
const input = byId("name");

let offer = null;
let options = [];
let chosen = 0;

export const classNames = () => session.state.classes.map(({ name }) => name).filter((name) => name !== NO_CLASS);
export const folded = (name) => name.normalize("NFKC").toLowerCase().replace(/[\s_-]+/g, "");

const digitsType = () => classNames().some((name) => /^\d./.test(name));

/**
 * The classes on offer, each with its key: all of up to ten, else the likely ones.
 * A class called 7 has the key 7. Where longer names begin with a digit, digits must type, and there are no keys.
 */
function choices() {
  const names = classNames();
  const likely = new Set(offer?.likely?.filter((name) => names.includes(name) && name !== offer.suggestion));
  const digits = digitsType() ? [] : names.filter((name) => DIGITS.includes(name));
  const offered = names.length <= DIGITS.length ? names : [...new Set([...digits, ...[...likely].slice(0, MOST_LIKELY)])];
  const free = digitsType() ? [] : DIGITS;
  const spare = free.filter((digit) => !names.includes(digit));
  return offered.map((name) => [name, free.includes(name) ? name : spare.shift()]);
}

/** Show the bar for `{give(label, isNew), suggestion, verb, likely}`, or hide it for null. */
export function offerLabels(next) {
  offer = next;
  byId("bar").hidden = !offer;
  if (!offer) return;
  byId("accept").hidden = !offer.suggestion;
  if (offer.suggestion) {
    fill(byId("accept"), make("span", {}, `${offer.verb} `, make("b", {}, shown(offer.suggestion))), key("Enter"));
  }
  showChoices();
}

export function showChoices() {
  const chip = ([name, digit]) => make("button", { onclick: () => give(name) }, digit && digit !== name && key(digit), make("span", {}, name));
  fill(byId("choices"), choices().map(chip));
}

export function showWords(words) {
  const chip = (word) => make("button.word", { onclick: () => give(word, true) }, word);
  fill(byId("words"), words.length > 0 && make("small", {}, "A new class? It looks like"), words.map(chip));
}

function give(label, isNew = false) {
  if (!offer || session.busy || session.opening) return;
  clear();
  offer.give(label, isNew);
}

function clear() {
  input.value = "";
  complete();
}

/** Lower is better: the name itself, its start, a part of it, its letters in order. */
function fit(typed, name) {
  if (name.includes(typed)) return name === typed ? 0 : name.startsWith(typed) ? 1 : 2;
  const rest = [...typed].reduce((at, letter) => (at < 0 ? at : name.indexOf(letter, at) + 1 || -1), 0);
  return rest > 0 && typed.length > 3 && name[0] === typed[0] ? 3 : Infinity;
}

function complete() {
  const typed = input.value.trim();
  const matches = classNames().map((name) => ({ name, fit: fit(folded(typed), folded(name)) }));
  options = typed ? matches.filter(({ fit }) => fit < Infinity).sort((a, b) => a.fit - b.fit).slice(0, MOST_OPTIONS) : [];
  if (typed && options[0]?.fit !== 0) options.push({ name: typed, isNew: true });
  highlight(0);
}

function highlight(index) {
  chosen = index;
  const option = ({ name, isNew }, at) =>
    make(
      "li",
      { id: `option-${at}`, role: "option", ariaSelected: at === chosen, onmousedown: (event) => (event.preventDefault(), give(name, isNew)) },
      make("span", {}, isNew && make("i", {}, "New class "), name),
      at === chosen && key("Enter"),
    );
  fill(byId("options"), options.map(option)).hidden = !options.length;
  input.ariaExpanded = options.length > 0;
  input.setAttribute("aria-activedescendant", options.length ? `option-${chosen}` : "");
}

/** Act on a key, and say whether it was the bar's. `leave` gives the focus back to the images. */
export function barKey(event, leave) {
  if (!offer) return false;
  const typing = event.target === input;
  if (typing && options.length) {
    const step = { ArrowDown: 1, ArrowUp: options.length - 1 }[event.key];
    if (step !== undefined) highlight((chosen + step) % options.length);
    else if (event.key === "Enter") give(options[chosen].name, options[chosen].isNew);
    else if (event.key !== "Escape") return false;
  }
  if (typing) {
    if (event.key === "Escape") (clear(), leave());
    return ["Enter", "Escape", "ArrowDown", "ArrowUp"].includes(event.key);
  }
  const labels = new Map(choices().map(([name, digit]) => [digit, name])).set("-", NO_CLASS).set("?", SKIP);
  if (!event.target.closest("a, button:not(.tile)")) labels.set("Enter", offer.suggestion);
  if (labels.has(event.key)) {
    if (labels.get(event.key) && !event.repeat) give(labels.get(event.key));
    return true;
  }
  if (/^[\p{L}/]$/u.test(event.key) || (DIGITS.includes(event.key) && digitsType())) input.focus();
  return event.key === "/";
}

input.oninput = complete;
addEventListener("hashchange", clear);
byId("accept").onclick = () => give(offer.suggestion);
byId("none").onclick = () => give(NO_CLASS);
byId("skip").onclick = () => give(SKIP);
