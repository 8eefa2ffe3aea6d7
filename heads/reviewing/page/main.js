// The frame around the four steps: which one is shown, the list of classes, undo, and where a key goes.
//
// A step gives a screen: its `parts`, and as it needs them `start()`, `focus()`, `key(event)` and `update(state)`.

import { accuracyFigure, auditScreen } from "./audit.js";
import { barKey, classNames, offerLabels, showChoices, showWords } from "./bar.js";
import { NO_CLASS, SKIP, byId, count, fill, make, shown, toast } from "./dom.js";
import { finishScreen } from "./finish.js";
import { galleryScreen } from "./gallery.js";
import { showDetail } from "./grid.js";
import { groupsScreen } from "./groups.js";
import { askForName, classLink } from "./naming.js";
import { act, follow, session } from "./server.js";

const SCREENS = { groups: groupsScreen, gallery: galleryScreen, audit: auditScreen, finish: finishScreen };
const steps = [...document.querySelectorAll("nav a")];

let screen = {};
let turns = 0;

function route() {
  const [kind, encoded = ""] = location.hash.slice(1).split("/");
  const step = ["class", "skipped", "doubted"].includes(kind) ? "gallery" : Object.hasOwn(SCREENS, kind) ? kind : "groups";
  const name = decodeURIComponent(encoded);
  const isClass = session.state.classes.some((known) => known.name === name);
  return { step, kind, name: kind !== "class" ? "" : isClass ? name : classNames()[0] };
}

async function reopen(places = []) {
  const [where, turn] = [route(), ++turns];
  session.opening++;
  const next = await SCREENS[where.step]({ ...where, reopen }, places).finally(() => session.opening--);
  if (turn !== turns) return;
  screen = next;
  document.body.dataset.step = where.step;
  steps.forEach((link) => (link.ariaCurrent = link.dataset.step === where.step ? "step" : null));
  offerLabels(null);
  showWords([]);
  showDetail(null);
  fill(byId("screen"), screen.parts).scrollTop = 0;
  showClasses();
  screen.start?.();
  if (!byId("name").value) focusScreen();
}

const focusScreen = () => (byId("screen").focus(), screen.focus?.());
const open = () => reopen().catch((error) => toast(error.message, true));

function showClasses() {
  const { classes, skipped, doubted } = session.state;
  const [where, most] = [route(), Math.max(1, ...classes.slice(0, -1).map(({ images }) => images))];
  const focused = document.activeElement.closest("#side li a")?.hash;
  const item = (href, title, images, isCurrent, labelled = 0) =>
    make(
      "li",
      {},
      make(
        "a",
        { href, ariaCurrent: isCurrent ? "page" : null, title: `${title}: ${count(images, "image")}, ${labelled} with your label` },
        make("span", {}, title),
        make("small", {}, images.toLocaleString("en")),
        make("i", { style: { width: `${(100 * images) / most}%` } }, make("b", { style: { width: `${(100 * labelled) / (images || 1)}%` } })),
      ),
    );
  const [none, ...named] = [classes.at(-1), ...classes.slice(0, -1)].map(({ name, images, labelled }) =>
    item(classLink(name), shown(name), images, name === where.name, labelled),
  );
  fill(byId("classes"), named);
  fill(
    byId("piles"),
    none,
    skipped > 0 && item("#skipped", "Skipped", skipped, where.kind === "skipped"),
    doubted > 0 && item("#doubted", "Labels to look at again", doubted, where.kind === "doubted"),
  );
  galleries().find((link) => link.hash === focused)?.focus();
}

const galleries = () => [...document.querySelectorAll("#side li a")];

function described({ do: what, label, images, class: old }) {
  if (what === "add") return `added the class ${label}`;
  if (what === "rename") return `renamed ${old} to ${label}`;
  const these = `${count(images.length, "image")}${what === "audit" ? " of the audit" : ""}`;
  return label === SKIP ? `skipped ${these}` : `labelled ${these} as ${label === NO_CLASS ? "none of the classes" : label}`;
}

function takeBack(what) {
  const action = session.state[what];
  if (!action) return;
  act(what, { number: action.number }, () => {
    toast(`${what === "undo" ? "Undone" : "Redone"}: ${described(action)}`);
    return reopen(what === "undo" && action.do === "label" ? action.images : []);
  });
}

let latest = null;

session.onChange = (state) => {
  fill(byId("run"), state.run);
  document.title = `${state.run} · review`;
  fill(byId("accuracy"), accuracyFigure(state));
  for (const what of ["undo", "redo"]) {
    Object.assign(byId(what), { disabled: !state[what], title: state[what] ? `You ${described(state[what])}` : "" });
  }
  showClasses();
  showChoices();
  screen.update?.(state);
  if (latest === null) open();
  else if (state.undo?.number > latest) toast(`Saved: ${described(state.undo)}`);
  latest = Math.max(latest ?? 0, state.undo?.number ?? 0);
};

/** Follow the link before or after the current one. */
function leaf(links, step) {
  const at = links.findIndex((link) => link.ariaCurrent);
  links[(at + step + links.length) % links.length].click();
  return true;
}

function onKey(event) {
  const typing = event.target.matches("input");
  if (event.ctrlKey || event.metaKey) {
    const what = { z: event.shiftKey ? "redo" : "undo", y: "redo" }[event.key.toLowerCase()];
    if (what && !event.target.value) return takeBack(what), true;
    if (!event.getModifierState("AltGraph")) return false;
  }
  if (event.altKey && event.key.startsWith("Arrow")) return false;
  if (barKey(event, focusScreen)) return true;
  if (typing) return false;
  const step = { "[": -1, "]": 1 }[event.key];
  const page = route().step === "gallery" && { PageUp: -1, PageDown: 1 }[event.key];
  return step ? leaf(steps, step) : page ? leaf(galleries(), page) : screen.key?.(event);
}

addEventListener("keydown", (event) => {
  if (session.state && !event.isComposing && !event.target.closest("dialog") && onKey(event)) event.preventDefault();
});
addEventListener("hashchange", open);
byId("undo").onclick = () => takeBack("undo");
byId("redo").onclick = () => takeBack("redo");
byId("add-class").onclick = () => askForName();
byId("show-keys").onclick = () => byId("keys").showModal();
for (const dialog of document.querySelectorAll("dialog")) {
  dialog.querySelector("[data-close]").onclick = () => dialog.close();
  dialog.onclose = focusScreen;
}
follow();
