// Building the page. Strings become text nodes, so no name is ever read as markup.

export const NO_CLASS = "(none)";
export const SKIP = "?";

export const byId = (id) => document.getElementById(id);

/** `make("a.big.red", {href}, ...children)`. Children that are false or null are left out. */
export function make(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const { style = {}, ...others } = properties;
  const element = Object.assign(document.createElement(tag), others);
  element.classList.add(...classes);
  Object.assign(element.style, style);
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat().filter(Boolean));
  return element;
}

export const key = (name) => make("kbd", {}, name);
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const shown = (label) => (label === NO_CLASS ? "None of the classes" : label === SKIP ? "Skipped" : label);

/** A picture, which gives way to its path if the file has gone. */
export function picture(address, path) {
  const absent = () => make("span.absent", {}, path);
  if (!address) return absent();
  const image = make("img", { alt: path, draggable: false, onerror: () => image.replaceWith(absent()) });
  image.src = address;
  return image;
}

export function heading(title, ...hint) {
  return make("div.heading", {}, make("h1", {}, title), make("p", {}, ...hint));
}

let toastTimer;

export function toast(text, isFault = false) {
  const element = fill(byId("toast"), text);
  element.className = isFault ? "on fault" : "on";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.classList.remove("on"), isFault ? 8000 : 2200);
}
