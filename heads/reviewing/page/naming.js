// The dialog that adds, renames and merges classes.

import { classNames, folded } from "./bar.js";
import { byId, fill, make } from "./dom.js";
import { act } from "./server.js";

const dialog = byId("naming");
const input = byId("new-name");

export const classLink = (name) => `#class/${encodeURIComponent(name.toWellFormed())}`;

/** Ask for the new name of the class `old`, or without one for a new class. */
export function askForName(old) {
  const others = classNames().filter((name) => name !== old);
  const taken = () => others.find((name) => folded(name) === folded(input.value));

  function explain() {
    const merging = old && taken();
    fill(byId("naming-do"), !old ? "Add" : merging ? "Merge" : "Rename");
    const plain = old ? "Giving another class's name merges the two." : "The model learns it once an image has this label.";
    fill(byId("naming-note"), merging ? `“${old}” becomes part of “${merging}”, in the source too.` : plain);
  }

  function save() {
    const label = taken() ?? input.value.trim().replace(/\s+/g, " ");
    dialog.close();
    if (!label || label === old) return;
    act(old ? "rename" : "add", { class: old, label }, () => old && (location.hash = classLink(label)));
  }

  fill(byId("naming-title"), old ? `Rename “${old}”` : "Add a class");
  fill(byId("known"), old ? others.map((value) => make("option", { value })) : []);
  input.value = old ?? "";
  input.oninput = explain;
  input.onkeydown = (event) => void (event.key === "Enter" && !event.isComposing && (event.preventDefault(), save()));
  byId("naming-do").onclick = save;
  explain();
  dialog.showModal();
  input.select();
}
